"""The cases that fail until an adapter is ported to the kit. Each must fail while it is listed.

A line is a driver's name, which may end in `*`, and a test. Delete this file once it is empty.
"""

from fnmatch import fnmatchcase

import pytest

CASES = """

# openai-agents
openai-agents* listing_the_missing_hooks_as_unchecked_lets_the_rest_be_enforced
openai-agents* unchecked_does_not_switch_off_a_hook_that_the_host_has
openai-agents* a_misspelt_hook_in_unchecked_is_refused
openai-agents* arguments_that_the_tool_would_not_get_as_rewritten_stop_the_run[undeclared]
openai-agents* arguments_that_the_tool_would_not_get_as_rewritten_stop_the_run[nested]
openai-agents* a_rewrite_is_not_blamed_for_arguments_that_never_fitted
openai-agents* the_model_gets_tools_in_the_order_that_a_guard_gave_them
openai-agents* the_import_refuses_an_older_framework
"""


@pytest.fixture(autouse=True)
def expected_to_fail(request):
    for line in CASES.splitlines():
        driver, _, case = line.partition(" ")
        name, _, parameters = case.removesuffix("]").partition("[")
        if request.node.originalname == f"test_{name}":
            found = request.node.callspec.id
            if fnmatchcase(found, f"{parameters}-{driver}".lstrip("-")):
                request.applymarker(pytest.mark.xfail(reason="Not yet on the kit.", strict=True))
