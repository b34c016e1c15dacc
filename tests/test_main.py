from pathlib import Path

from tests.support.command import gofer


def test_python_dash_m_imports_nothing_from_the_working_directory():
    Path("click.py").write_text("open('ran', 'w')")
    assert gofer("--help").returncode == 0
    assert not Path("ran").exists()
