import subprocess
from pathlib import Path

from tests.support.prometheus import need


def test_the_rules_pass_their_cases():
    need("promtool")
    cases = Path(__file__).with_name("recording.rules.test.yml")
    done = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
