"""The manual is consistent with itself and with the command."""

import re

import pytest

from tests.manual.pages import BLOCKS, PAGES, ROOT, calls, commands, parse, prose

# Blocks that CI does not run word for word, and what stands in for that. Their `mohair` commands are still parsed.
NOT_RUN = {
    ("checkpoints", "exec torchrun"): "tests/controller/test_grace.py, which checks the variables",
    ("frameworks", "OrderedWordCount"): "tests/interop/test_tez.py, which is too long for CI",
    ("frameworks", "FLINK_HOME"): "tests/interop/test_flink.py, which is too long for CI",
    ("frameworks", "spark.dynamicAllocation"): "tests/interop/test_spark_shuffle.py, which is too long for CI",
    ("frameworks", "MOHAIR_GPU_DISCOVERY"): "tests/interop/test_spark_shuffle.py, which is too long for CI",
    ("frameworks", "kinit"): "tests/interop/test_hdfs.py, with its own realm",
    ("guide-hadoop", "--python current"): "tests/jobs/test_environments.py, with environments of its own",
    ("images", "allowed-runtimes"): "tests/node/test_images.py, with images of its own",
    ("isolation", "shared-dirs"): "tests/node/test_separation.py, with its own directories",
    ("nodes", "mohair node"): "the rack in test_commands.py",
    ("nodes", "health-checker"): "tests/node/test_health.py",
    ("recovery", "--zookeeper"): "tests/recovery/test_standby.py",
    ("scheduling", "yarn rmadmin"): "tests/interop/test_conduct.py",
    ("scheduling", "MOHAIR_COMPILE"): "tests/scheduler/test_compiled.py, which builds the same wheel",
    ("scheduling", "queues added"): "tests/config/test_queue_changes.py",
    ("scheduling", "queues removed"): "tests/cli/test_scheduling.py",
    ("scheduling", "mohair why"): "tests/scheduler, whose transcripts hold such answers",
}


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)(.*?)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_architecture_page_names_every_package_and_only_files_that_exist():
    text, source = (ROOT / "docs" / "architecture.md").read_text(), ROOT / "src" / "mohair"
    assert [path.parent for path in source.glob("*/__init__.py") if f"`{path.parent.name}`" not in text] == []
    named = re.findall(r"`(\w+/[\w/.]+)`", text)
    assert [name for name in named if not (source / name).exists() and not (ROOT / name).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_every_command_in_a_block_parses():
    found = [call for block in BLOCKS if block.language in ("sh", "console", "ini") for call in calls(block.text)]
    assert len({parse(arguments) for arguments in found}) > 10


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_options_in_the_prose_exist(page):
    known = dict(commands())
    for mention in re.findall(r"`mohair ([a-z][^`]*)`", prose(page)):
        words = mention.split(" -- ")[0].split()
        command = known.get(tuple(words[:2])) or known[words[0],]
        options = {name for parameter in command.params for name in parameter.opts} | {"--help"}
        assert set(re.findall(r"--[a-z-]+", " ".join(words))) <= options, mention


def test_every_block_and_example_is_run_by_some_test():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/*.py"))
    claimed = [*NOT_RUN, *re.findall(r'block\(\s*"([\w-]+)", "(.+?)"\s*\)', tests)]
    runnable = [block for block in BLOCKS if block.language in ("sh", "console", "python", "yaml")]
    assert [b for b in runnable if not any(page == b.page and mark in b.text for page, mark in claimed)] == []
    assert [path.name for path in ROOT.glob("examples/*.py") if path.name not in tests] == []


def test_the_commands_for_slurm_users_parse():
    tables = "".join(re.findall(r"(?m)^\|.*", (ROOT / "docs" / "slurm.md").read_text()))
    named = [parse(arguments) for command in re.findall(r"`(mohair .*?)`", tables) for arguments in calls(command)]
    assert len(set(named)) > 15
