import shutil
import subprocess
import sys

from mohair.jobs import bundle


def test_a_node_with_no_python_on_its_path_lends_its_agents_unless_the_job_names_one(tmp_path):
    (tmp_path / bundle.NAME).mkdir()
    (tmp_path / bundle.NAME / "__main__.py").write_text("print('started')")
    (tmp_path / "sh").symlink_to(shutil.which("sh"))

    def start(python):
        env = {"PATH": str(tmp_path), "NM_PYTHON": sys.executable, "NM_HOST": "there"}
        return subprocess.run(bundle.command(python), env=env, cwd=tmp_path, capture_output=True, text=True)

    assert start(None).stdout == "started\n"
    assert "as /no/python on its node, and there has none" in start("/no/python").stderr
