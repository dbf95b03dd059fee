from helpers.llm_fixtures import (  # noqa: F401
    allowed_ports,
    isolated_environment,
    paid_server,
    server,
)
