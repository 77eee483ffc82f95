"""A fit that is killed leaves a state to go on from."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest

import symem

COMMAND = "import symem.cli, symem.runtime.search.multistart as s; s.CHECKPOINT_SECONDS = 0.02; symem.cli.main()"


def test_init_resumes_after_a_kill(models, frame, tmp_path):
    model, data, output = tmp_path / "mixture.em", tmp_path / "data.csv", tmp_path / "fit.json"
    model.write_text(models["mixture"].source)
    frame.to_csv(data, index=False)
    endless = ["--stream", "--starts", "1", "--tol", "0", "--max-iter", "1000000", "--accelerate", "none"]
    with subprocess.Popen([sys.executable, "-c", COMMAND, "fit", model, data, "-o", output, *endless]) as process:
        try:
            while not (output.exists() and output.stat().st_size):
                assert process.poll() is None
                time.sleep(0.01)
        finally:
            process.kill()
    saved = json.loads(output.read_text())
    assert not saved["converged"] and saved["dims"]["N"] == 300

    resumed = symem.load(model).fit(data, init=output, stream=True, identify=False)
    assert resumed.trace[0] == pytest.approx(saved["loglik"], rel=1e-12)
    assert resumed.converged
    np.testing.assert_allclose(resumed.loglik, models["mixture"].fit(frame, identify=False).loglik, atol=1e-4)
