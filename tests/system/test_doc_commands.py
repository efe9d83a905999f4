"""Each page's commands, in a shell. They hold the promise that what the docs show keeps working."""

import pytest
from doc_blocks import PAGES, has_commands, run_blocks


@pytest.mark.parametrize("page", [*filter(has_commands, PAGES)], ids=lambda page: page.name)
def test_the_commands_shown_work(page, tmp_path):
    assert run_blocks(page, tmp_path, with_slurm=False)
