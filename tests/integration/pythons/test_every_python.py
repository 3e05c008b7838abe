"""The quick tests that read the interpreter's insides, again on each CPython. None of these has leakblame installed."""

import pytest
from quick.attach.test_attach import test_a_leak_is_found_by_one_attach_and_again_by_the_next  # noqa: F401
from quick.holders.test_holders import test_each_kind_of_holder  # noqa: F401
from quick.holders.test_structures import test_each_structure_has_one_holder  # noqa: F401
from quick.requests.test_signal_handlers import test_what_a_signal_handler_raises_reaches_the_server  # noqa: F401
from quick.verdicts.test_python_leaks import (  # noqa: F401
    test_dead_tuples_in_cpythons_free_list_are_no_leak,
    test_python_and_native_frames_are_merged_in_order,
    test_small_objects_name_their_own_line,
)
from support import environments


@pytest.fixture(params=environments.PYTHONS)
def interpreter(request):
    return environments.python(request.param)
