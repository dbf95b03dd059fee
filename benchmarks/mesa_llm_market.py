"""mesa-llm's side of against_mesa_llm.py, in a Python of its own. Prints when each step ended.

It is tuned for speed: one loop, no display, and the memory that makes no calls of its own.
"""

import asyncio
import json
import os
import sys
import time

os.environ |= {"OPENAI_API_KEY": "none", "LITELLM_OFFLINE_MODE": "true"}
os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}

import mesa
from mesa_llm.llm_agent import LLMAgent
from mesa_llm.memory.st_memory import ShortTermMemory
from mesa_llm.parallel_stepping import step_agents_parallel
from mesa_llm.reasoning.react import ReActReasoning
from mesa_llm.tools.tool_decorator import tool

trades = []


@tool
def trade(agent: LLMAgent, action: str, size: float) -> str:
    """Trade the asset.

    Args:
        agent: The trader.
        action: buy, sell or hold.
        size: The share to trade.
    """
    trades.append(action)
    return "done"


class Agent(LLMAgent):
    async def astep(self):
        plan = await self.reasoning.aplan(prompt="Buy, sell or hold?", selected_tools=["trade"])
        await self.aapply_plan(plan)


async def step_ends(name, address, traders, steps):
    model = mesa.Model()
    for _ in range(traders):
        agent = Agent(model, ReActReasoning, name, "You are a trader.", api_base=address)
        agent.memory = ShortTermMemory(agent, n=3, display=False)
    ends = []
    for _ in range(steps):
        await step_agents_parallel(list(model.agents))
        ends.append(time.perf_counter())
    assert len(trades) == traders * steps
    return ends


if __name__ == "__main__":
    print(json.dumps(asyncio.run(step_ends(*json.loads(sys.argv[1])))))
