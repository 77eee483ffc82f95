"""What the charts draw, against scipy and plain arithmetic."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import symem
from symem.api.gallery import examples
from symem.cli import main


def charts(figure):
    return {part.get_suptitle(): part.axes for part in figure.subfigs}


def lines(axes):
    return {line.get_gid(): line.get_data() for line in axes.lines}


def test_density_and_its_components(example):
    fit, data = example("old_faithful")
    (axes,) = charts(fit.plot(data))["Fitted distribution"]
    drawn, (w, mu, sigma) = lines(axes), fit.params.values()
    x, density = drawn["fit"]
    parts = w * stats.norm.pdf(x[:, None], mu, sigma)
    assert density == pytest.approx(parts.sum(axis=1))
    assert drawn["z = 1"][1] == pytest.approx(parts[:, 1])
    assert sum(bar.get_height() * bar.get_width() for bar in axes.containers[0]) == pytest.approx(1)


def test_plots_are_chosen_by_title_and_skip_an_intercept():
    model = symem.parse("dim N, P\ninput x[N, P] : real\nparam b[P] : real\nobserved y[i in N] ~ Normal(x[i] @ b, 1)")
    data = pd.DataFrame({"one": 1.0, "dose": [0.0, 1, 2, 4], "y": [1.0, 2, 2, 5]})
    fit = model.fit(data, bind={"x": "one,dose"})
    ((title, panels),) = charts(fit.plot(data, only="Outcome and inputs")).items()
    assert (title, [axes.get_xlabel() for axes in panels]) == ("Outcome and inputs", ["dose"])
    with pytest.raises(symem.OptionError, match="with no data, this fit has 'The trace of each start'"):
        fit.plot(only=["Outcome and inputs"])


def test_counts_are_bars_that_use_the_weights(example):
    fit, data = example("poisson_mixture")
    (axes,), days = charts(fit.plot(data))["Fitted distribution"], pd.read_csv(data)["days"]
    counts, chances = lines(axes)["fit"]
    assert [bar.get_height() for bar in axes.containers[0]] == pytest.approx(list(days / days.sum()))
    assert chances == pytest.approx(stats.poisson.pmf(counts[:, None], fit.params["rate"]) @ fit.params["w"])


def test_each_column_of_a_vector_has_its_margin(example):
    fit, data = example("missing_cells")
    panels = charts(fit.plot(data))["Fitted distribution"]
    assert [axes.get_xlabel() for axes in panels] == fit.levels["D"]
    for d, axes in enumerate(panels):
        x, density = lines(axes)["fit"]
        assert density == pytest.approx(stats.norm.pdf(x, fit.params["mu"][d], fit.params["Sigma"][d, d] ** 0.5))


def test_a_line_for_each_class_and_simulated_data(example):
    fit, data = example("regression_mixture")
    found, inputs = charts(fit.plot(data)), pd.read_csv(data)["no"].to_numpy()
    w, a, b, sigma = fit.params.values()
    assert len(found["Outcome and inputs"][0].lines) == 2
    for k, line in enumerate(found["Outcome and inputs"][0].lines):
        assert line.get_ydata() == pytest.approx(a[k] + b[k] * line.get_xdata())
    heights, edges, _ = found["Fitted distribution"][0].patches[-1].get_data()
    below = stats.norm.cdf(edges[:, None, None], a + b * inputs[:, None], sigma).mean(axis=1) @ w
    assert heights * np.diff(edges) == pytest.approx(np.diff(below), abs=0.01)


def test_group_effects_keep_their_groups_names(example):
    fit, data = example("mixed_model")
    slopes = dict(zip(fit.levels["Subject"], fit.posterior(data)["b"].mean[:, 1], strict=True))
    axes = charts(fit.plot(data))["b for each Subject"][1]
    assert axes.lines[0].get_ydata() == pytest.approx([slopes[tick.get_text()] for tick in axes.get_xticklabels()])


def test_states_along_a_series(example):
    fit, data = example("hidden_markov")
    found = charts(fit.plot(data))
    likeliest = fit.posterior(data)["z"].argmax(axis=1)
    assert lines(found["Along the series"][0])["fitted mean"][1] == pytest.approx(fit.params["rate"][likeliest])
    assert np.array_equal(found["Transitions: A"][0].images[0].get_array(), fit.params["A"])


def test_response_curves(example):
    fit, data = example("item_response")
    x, chances = lines(charts(fit.plot(data))["Response curves"][0])["item3"]
    assert chances == pytest.approx(stats.logistic.cdf(fit.params["a"][2] * x + fit.params["b"][2]))


def test_without_data_there_are_parameters_and_traces(example):
    fit, _ = example("latent_classes")
    found = charts(fit.plot())
    assert list(found) == ["Profiles: p", "The trace of each start"]
    assert lines(found["Profiles: p"][0])["z = 1"][1] == pytest.approx(fit.params["p"][1])
    ends = [line.get_ydata()[-1] for line in found["The trace of each start"][0].lines]
    assert ends == pytest.approx([*(start["objective"] for start in fit.starts), fit.loglik])


def test_long_traces_are_thinned_but_keep_their_ends(example):
    fit, data = example("poisson_mixture")
    slow = fit.model.fit(data, weights="days", starts=1, max_iter=300, tol=0, accelerate="none")
    steps, heights = np.array(slow.starts[0]["trace"]).T
    assert len(steps) <= 50 and (steps[0], steps[-1]) == (0, 300)
    assert heights == pytest.approx(slow.trace[steps.astype(int)])


def test_selection(example, tmp_path):
    fit, data = example("old_faithful")
    selection = symem.select(fit.model, data, over={"K": [1, 2]}, bind={"x": "waiting"}, starts=2)
    assert lines(selection.plot().axes[0])["BIC"][1] == pytest.approx([record["bic"] for record in selection.table])
    assert f"{selection.best.bic:.2f}*" in selection._repr_html_()
    command = ["select", str(examples()["old_faithful"].folder / "model.em"), data, "--bind", "x=waiting", "--plot"]
    assert CliRunner().invoke(main, [*command, str(tmp_path / "bic.png")]).exit_code == 0
    assert (tmp_path / "bic.png").read_bytes().startswith(b"\x89PNG")
    refused = CliRunner().invoke(main, [*command, str(tmp_path / "bic.doc")])
    assert refused.exit_code == 2 and ".png, .svg or .pdf" in refused.output


def test_without_matplotlib(example, tmp_path):
    fit, data = example("old_faithful")
    fit.save(tmp_path / "fit.json")
    script = "import sys; sys.modules['matplotlib'] = None; import symem.api.display, symem.cli; symem.cli.main()"
    command = [sys.executable, "-c", script, "report", "fit.json", data, "-o", "report.html"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and "pip install matplotlib" in done.stderr
