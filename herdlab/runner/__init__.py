"""The one way to execute a scenario: run, resume, fork, replay or dry run."""
