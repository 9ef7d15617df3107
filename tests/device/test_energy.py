import numpy as np
import pytest

import autotune
from autotune.device.measurement.energy import steady_watts


def test_a_counter_that_moves_in_steps_and_lags_gives_the_steady_power():
    seconds = np.arange(0, 1.3, 0.001)
    published = np.floor((seconds + 0.037) / 0.1) * 0.1
    joules = 100 * np.minimum(published, 0.2) + 500 * np.maximum(published - 0.2, 0)
    assert steady_watts(list(zip(seconds, joules, strict=True))) == pytest.approx(500, rel=0.002)
    with pytest.raises(autotune.AutotuneError, match="too seldom"):
        steady_watts([(second, second // 1) for second in seconds])


def test_the_cpu_device_has_no_energy_to_read(cli):
    run = cli("run", "transpose", "4x4", "--objective", "energy", "--device", "cpu", expect=2)
    assert "needs a GPU" in run.stderr
    assert not cli.db.exists()
