"""Sends single calls through `LlmClient` to the fake server."""

from helpers.fake_llm_server import MODELS
from herdlab.agents.prompting.response_schema import Capabilities, build_decision_model
from herdlab.llm.authorization import Authorization
from herdlab.llm.client import LlmClient
from herdlab.llm.event_loop import submit_coroutine
from herdlab.llm.request import Call, build_request_spec, to_prompt
from herdlab.llm.settings import LlmSettings
from herdlab.storage import transcript


class ClientHarness:
    def __init__(self, server, format="openai", address=None, **settings):
        settings = {"model": MODELS[format], "backoff": 0, "retries": 2, **settings}
        self.settings = LlmSettings(**settings)
        authorization = Authorization(address or server.get_address(format), allows_payment=True)
        self.client = LlmClient(self.settings, authorization, transcript.Usage())
        self.attempts = []

    def send_request(self, options=None):
        reply = None if options else build_decision_model(Capabilities(("A", "B"), 10, True, True))
        spec = build_request_spec(self.settings.model, self.settings.temperature, reply, options)
        prompt = [{"role": "system", "content": "Trade."}, {"role": "user", "content": "Now?"}]
        call = Call(0, 0, 0, spec, to_prompt(prompt), (1, "test"))
        return submit_coroutine(self.client.send_call(call, self.attempts.append)).result()[1]
