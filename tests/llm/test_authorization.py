"""The rule that derives permissions from the user's arguments."""

import pickle

import pytest

from herdlab.llm.authorization import Authorization
from herdlab.llm.endpoint import Endpoint
from herdlab.llm.errors import PaymentNotAuthorized
from herdlab.llm.settings import LlmSettings

HOSTED_ENDPOINT = Endpoint("openai/gpt-6-luna", "openai", None, None)


@pytest.mark.parametrize(
    ("arguments", "allows_payment", "trusts_run_file"),
    [
        ({}, False, False),
        ({"confirm": bool, "api_base": "http://127.0.0.1:1"}, False, False),
        ({"budget": 1}, True, False),
        ({"token_budget": 1}, True, False),
        ({"yes": True}, True, True),
    ],
)
def test_a_budget_allows_payment_but_only_yes_trusts_a_run_file(
    arguments, allows_payment, trusts_run_file
):
    for from_run_file in (False, True):
        authorization = Authorization.from_arguments(**arguments, from_run_file=from_run_file)
        assert authorization.needs_consent(HOSTED_ENDPOINT) is not allows_payment
        assert authorization.trusts_settings is (trusts_run_file or not from_run_file)


def test_user_settings_add_their_address_and_budget():
    authorization = Authorization.from_arguments(confirm=bool)
    settings = LlmSettings(api_base="http://127.0.0.1:1", token_budget=1)
    assert authorization.with_settings(settings) == Authorization(settings.api_base, True, bool)
    assert authorization.with_settings(LlmSettings()) == authorization
    assert Authorization.from_arguments(yes=True).with_settings(LlmSettings()).allows_payment


def test_a_payment_error_survives_pickling_with_its_options():
    with pytest.raises(PaymentNotAuthorized) as caught:
        Authorization().check_payment(HOSTED_ENDPOINT)
    error = pickle.loads(pickle.dumps(caught.value))
    options = [part.name for part in error.hint.parts if not isinstance(part, str)]
    assert options == ["budget", "token_budget", "yes"]
