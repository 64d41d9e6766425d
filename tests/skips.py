"""A test that needs what this machine lacks is skipped, with the remedy. `--no-skips` makes that fail the run."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped, as CI does")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    import gradrace as gr  # not before conftest.py has set the environment
    from gradrace.compiled import loader, wheels

    try:
        return (yield)
    except gr.Unavailable as error:
        pytest.skip(str(error))
    except ModuleNotFoundError as error:
        if error.name and wheels.left_out(error.name):
            pytest.skip(str(loader.as_unavailable(error)))
        raise


pytest_runtest_setup = pytest_runtest_call  # a fixture may be the first to load an engine


def _refused(config):
    return config.getoption("no_skips") and config.pluginmanager.getplugin("terminalreporter").stats.get("skipped")


def pytest_sessionfinish(session):
    if not hasattr(session.config, "workerinput") and _refused(session.config):
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    if skipped := _refused(config):
        terminalreporter.write_line(f"FAILED: --no-skips was given, and {len(skipped)} skipped", red=True)
