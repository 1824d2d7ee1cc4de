from tests.docker_engine import engine  # noqa: F401
