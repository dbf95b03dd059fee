"""A run file contains no secret, and cannot authorize a payment, an address or a model."""

from pathlib import Path

import pytest
from helpers.fake_llm_server import MODELS, Reply, format_decision, reply_randomly
from helpers.llm_scenarios import FREE_MODEL, build_llm_scenario, query_database

import herdlab
from herdlab import HerdlabError
from herdlab.llm.authorization import FIXED_ADDRESS_PROVIDERS
from herdlab.llm.endpoint import is_model_cached
from herdlab.llm.errors import BudgetExhausted, PaymentNotAuthorized, UntrustedSetting

KEY = "k3y-0123456789-of-the-user"

for_resume_and_fork = pytest.mark.parametrize(
    "continue_run",
    [herdlab.resume, lambda file, **arguments: herdlab.fork(file, 1, **arguments)],
    ids=["resume", "fork"],
)


def create_stopped_run(server, **llm):
    server.responder = lambda r: reply_randomly(r) if r.number < 3 else Reply("", status=402)
    with pytest.raises(HerdlabError, match="quota"):
        herdlab.run(build_llm_scenario(server, traders=1, steps=3, llm=llm), "run.db")
    server.responder = reply_randomly
    server.requests.clear()


def test_a_run_file_contains_no_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    address = f"http://me:pa55word-of-mine@127.0.0.1:{server.port}/t0ken-in-the-path/v1"
    leak = f"{KEY} at {address}, or sk-proj-abc***wxyz"
    echo = format_decision(note=KEY)
    server.set_replies("yes", echo, Reply(leak, status=500), echo, Reply(leak, status=401))
    with pytest.raises(HerdlabError, match="refused the key") as caught:
        herdlab.run(build_llm_scenario(server, traders=1), "run.db", api_base=address)
    stored = b"".join(file.read_bytes() for file in Path().iterdir()) + str(caught.value).encode()
    assert b"[hidden]" in stored
    assert not [s for s in (KEY, "pa55word", "t0ken", "wxyz") if s.encode() in stored]


@for_resume_and_fork
def test_an_address_in_a_run_file_receives_no_request(server, continue_run, monkeypatch):
    create_stopped_run(server)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(UntrustedSetting, match=f"{server.get_address()}.*api_base.*OPENAI_API_KEY"):
        continue_run("run.db", yes=True)
    assert not server.requests


@for_resume_and_fork
def test_a_budget_in_a_run_file_does_not_authorize_payment(paid_server, continue_run):
    create_stopped_run(paid_server, model=MODELS["openai"], budget=1000)
    with pytest.raises(PaymentNotAuthorized):
        continue_run("run.db", api_base=paid_server.get_address())
    assert not paid_server.requests


@for_resume_and_fork
def test_an_embedded_model_that_only_a_run_file_names_is_not_loaded(server, continue_run):
    create_stopped_run(server)
    Path("weights").mkdir()
    replace_in_metadata(FREE_MODEL, "local/weights")
    with pytest.raises(
        UntrustedSetting, match="only the run file names local/weights; pass yes=True"
    ):
        continue_run("run.db", budget=1)


@pytest.mark.parametrize("column", ["call", "attempt", "result", "request", "prompt", "reply"])
def test_a_damaged_transcript_raises_a_herdlab_error(server, column):
    original_bytes = herdlab.run(build_llm_scenario(server, traders=2, steps=2)).path.read_bytes()
    for malformed_value in ("'text'", "x'ff'"):
        Path("damaged.db").write_bytes(original_bytes)
        query_database(
            "damaged.db", f"UPDATE attempt_rows SET {column} = {malformed_value} WHERE step = 1"
        )
        with pytest.raises(HerdlabError, match="diverged at step 1"):
            herdlab.replay("damaged.db")


def test_a_negative_stored_cost_does_not_raise_the_budget(server):
    create_stopped_run(server, model=MODELS["openai"], budget=1)
    query_database("run.db", "UPDATE attempt_rows SET cost = -1000")
    with pytest.raises(BudgetExhausted):
        herdlab.resume("run.db", api_base=server.get_address(), budget=0.0001)


def replace_in_metadata(old, new):
    query_database("run.db", f"UPDATE run SET value = replace(value, '{old}', '{new}')")


@for_resume_and_fork
@pytest.mark.parametrize("model", ["vllm/some/weights", "petals/some/weights", "bedrock/a.b/c"])
def test_a_budget_does_not_authorize_an_arbitrary_provider(
    server, continue_run, model, monkeypatch
):
    """litellm would load the first two in this process."""
    create_stopped_run(server)
    replace_in_metadata(FREE_MODEL, model)
    monkeypatch.setattr(
        "herdlab.llm.providers.litellm_provider.LitellmProvider",
        lambda *_: pytest.fail("it was used"),
    )
    with pytest.raises(UntrustedSetting, match=f"only the run file names {model}.*yes=True"):
        continue_run("run.db", api_base=server.get_address(), token_budget=10**6)


@pytest.mark.parametrize("provider", sorted(set(FIXED_ADDRESS_PROVIDERS) - {"ollama"}))
def test_fixed_address_providers_use_the_given_address(server, provider):
    format = provider.removesuffix("_chat")
    address = server.get_address(format if format in MODELS else "openai")
    llm = {"model": f"{provider}/odd.name/@x", "api_base": address}
    assert herdlab.run(build_llm_scenario(traders=1, steps=1, llm=llm)).llm_failures == 0
    assert len(server.requests) == 2


@for_resume_and_fork
def test_a_price_in_a_run_file_cannot_bypass_a_budget(paid_server, continue_run):
    zero_prices = {"openai/expensive": {"input": 0, "output": 0}}
    create_stopped_run(paid_server, model="openai/expensive", prices=zero_prices, budget=1)
    with pytest.raises(
        UntrustedSetting, match=r"gives the price of openai/expensive \(\$0 input.*yes=True"
    ):
        continue_run("run.db", api_base=paid_server.get_address(), budget=0.01)
    assert not paid_server.requests
    assert (
        continue_run("run.db", api_base=paid_server.get_address(), budget=0.01, yes=True).steps == 3
    )


@for_resume_and_fork
def test_a_proxy_in_the_environment_is_paid_for_a_run_file(server, continue_run, monkeypatch):
    create_stopped_run(server, model=MODELS["openai"], budget=1)
    replace_in_metadata(f'"{server.get_address()}"', "null")
    monkeypatch.setenv("OPENAI_BASE_URL", server.get_address())
    with pytest.raises(PaymentNotAuthorized):
        continue_run("run.db")
    assert not server.requests
    assert continue_run("run.db", budget=1).steps == 3


def test_a_model_is_cached_only_once_its_weights_are(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "hub")
    snapshot = Path("hub/models--some--model/snapshots/abc")
    snapshot.mkdir(parents=True)
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs/main").write_text("abc")
    (snapshot / "config.json").touch()
    assert not is_model_cached("local/some/model")
    (snapshot / "model.safetensors").touch()
    assert is_model_cached("local/some/model")
    Path("some/model").mkdir(parents=True)
    assert not is_model_cached("local/some/model")


@for_resume_and_fork
@pytest.mark.parametrize(
    ("stored_price", "arguments", "expected_price"),
    [
        (0, {}, (0.1, 0.5)),
        (0.2, {}, (0.2, 0.5)),
        (0, {"yes": True}, (0, 0)),
        (1, {"set": {"llm.prices": {MODELS["openai"]: {"input": 0, "output": 0.1}}}}, (0, 0.1)),
    ],
)
def test_a_price_in_a_run_file_lowers_a_listed_price_only_with_consent(
    server, continue_run, stored_price, arguments, expected_price
):
    prices = {MODELS["openai"]: {"input": stored_price, "output": stored_price}}
    create_stopped_run(server, model=MODELS["openai"], prices=prices, budget=1)
    run = continue_run("run.db", api_base=server.get_address(), budget=1, **arguments)
    expected_cost = (100 * expected_price[0] + 20 * expected_price[1]) / 1e6
    assert run.transcript.cost.iloc[-1] == pytest.approx(expected_cost)
