"""`track` on simulated flights."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pmjump as pj
from benchmarks.tracks import radar, rotations, score
from pmjump.cli.main import main
from pmjump.ops.graphs import INTERPRETED


@pytest.mark.exhaustive
def test_the_command_follows_faint_targets_with_honest_regions(tmp_path, capsys):
    flights = pj.simulate_flights(3, 60, snr_db=-14, seed=2)
    np.savez(tmp_path / "a.npz", y=1e-6 * flights["y"], element_xy=flights["element_xy"], dt_s=1)
    assert main(["track", str(tmp_path / "a.npz"), "--out", str(tmp_path / "out"), "--draws", "30"]) == 0
    tracks = pd.read_csv(tmp_path / "out/tracks.csv")
    error, covered = score(flights["uv"], tracks)
    assert list(tracks.columns[:4]) == ["track", "step", "u", "v"]
    assert (tracks["track"].nunique(), error < 0.016, np.mean(covered) > 0.75) == (3, True, True)
    assert tracks["snr_db"].mean() == pytest.approx(-14, abs=1)
    assert xr.open_datatree(tmp_path / "out/posterior.nc")["posterior/noise"].mean() == pytest.approx(1e-12, rel=0.03)
    assert "track 3" in capsys.readouterr().out


def test_pure_noise_gives_no_track(tmp_path, capsys):
    np.savez(tmp_path / "a.npz", **pj.simulate_flights(0, 60), operator="someone")
    assert main(["track", str(tmp_path / "a.npz"), "--out", str(tmp_path), "--draws", "20"]) == 0
    assert pd.read_csv(tmp_path / "tracks.csv").empty
    said = capsys.readouterr().out
    assert "No track" in said
    assert "not used: operator\n" in said


def heard_from(array, direction, snr=0.3):
    return array.simulate(np.tile(direction, (1, 60, 1)), snr, seed=0)


@pytest.mark.parametrize(
    ("array", "direction", "observed"),
    [
        (pj.SensorArray.cross(), (0.6, 0.8), ["u", "v"]),
        (pj.SensorArray(np.outer(np.arange(32) / 2, [1, 0])), (0.9, 0.0), ["u"]),
    ],
    ids=["on the horizon", "line"],
)
def test_no_direction_is_below_the_horizon(array, direction, observed):
    result = pj.track(heard_from(array, direction), array.elements, draws=15)
    posterior = result.posterior["posterior"]
    drawn = result.posterior["constant_data/basis"].to_numpy() @ posterior["tracks_path"].to_numpy()
    first, last = (posterior[f"tracks_{end}"].to_numpy()[..., None] for end in ("first", "last"))
    is_present = (first <= np.arange(60)) & (np.arange(60) <= last)
    assert 0.85 < np.linalg.norm(drawn, axis=-1)[is_present].max() <= 1 + 1e-6
    assert len(result.tracks) == 60
    assert np.hypot(result.tracks["u"], result.tracks["v"]).max() <= 1
    assert result.tracks["u_sd"].min() > 2e-4
    np.testing.assert_allclose(result.tracks[observed].mean(), direction[: len(observed)], atol=0.004)


def test_of_two_directions_that_sound_alike_the_higher_is_listed_and_the_other_named():
    array = pj.SensorArray(0.75 * np.indices((5, 5)).reshape(2, -1).T)
    result = pj.track(heard_from(array, (-0.8, 0.0), snr=2), array.elements, draws=5)
    assert result.tracks["u"].mean() == pytest.approx(-0.8 + 1 / 0.75, abs=0.01)
    assert "-1.33 added to u" in result.notes[0]


def test_dead_elements_are_left_out():
    array = pj.SensorArray.cross()
    y = heard_from(array, (0.2, 0.1))
    y[..., ::3] = 0
    result = pj.track(y, array.elements, draws=5)
    assert result.tracks["track"].nunique() == 1
    assert result.posterior["posterior/noise"].mean() == pytest.approx(1, rel=0.05)


def test_the_public_model_prefers_the_true_track_and_refuses_one_below_the_horizon():
    array = pj.SensorArray.cross()
    target = pj.Track(60)
    model = pj.tracking_model(array, heard_from(array, (0.2, 0.1)), target)
    logp = model.compile_logp(mode=INTERPRETED)

    def at(direction):
        scene = model["tracks"].pack(
            first=[0], last=[59], snr_db=[-5.0], path=[np.broadcast_to(direction, target.shape)]
        )
        return logp(model.initial_point() | {"tracks": scene})

    assert at((0.2, 0.1)) > at((0.4, 0.3)) + 100 > at((0.8, 0.8)) == -np.inf


@pytest.mark.exhaustive
def test_images_give_the_type_and_orientation():
    flights = pj.simulate_flights(1, 40, camera=pj.Camera(), image_noise=0.7, seed=3)
    result = pj.track(flights["y"], flights["element_xy"], images=flights["images"], draws=15)
    found = rotations(np.radians(result.tracks[["yaw", "pitch", "roll"]].to_numpy()))
    assert result.types.iloc[0, flights["types"][0]] > 0.9
    assert (
        np.degrees((found.inv() * rotations(flights["states"][0, result.tracks["step"], 3:])).magnitude()).mean() < 15
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"y": x["y"].real}, "real-valued"),
        (lambda x: {"y": x["y"][..., 1:]}, "64 elements"),
        (lambda x: {"y": x["y"][0]}, "steps, snapshots"),
        (
            lambda x: {"y": np.where(np.arange(8)[:, None, None] == 5, np.nan, x["y"])},
            "NaN or infinity, first at step 5",
        ),
        (lambda x: {"element_xy": x["element_xy"].T}, "element_xy must have shape"),
        (lambda x: {"dt_s": 0}, "dt_s must be"),
        (lambda x: {"images": np.zeros((7, 20, 20)), "pixel_m": 1}, "one image"),
        (lambda x: {"images": np.zeros((8, 20, 20))}, "pixel_m"),
        (lambda x: {"images": np.full((8, 20, 20), 40), "pixel_m": 1}, "sky is at 40"),
        (lambda x: {"images": np.zeros((8, 20, 20)), "pixel_m": 1500}, "in metres"),
        (lambda x: {"images": np.zeros((8, 20, 20)), "pixel_m": 1, "aim": np.full((8, 2), 30)}, "direction cosines"),
        (lambda x: {"element_xy": 0.03 * x["element_xy"]}, "0.015 wavelengths apart"),
        (lambda x: {"element_xy": 0.1 * x["element_xy"]}, "positions are too small"),
        (lambda x: {"element_xy": 2.5 * x["element_xy"]}, "1.25 wavelengths apart"),
        (lambda x: {"element_xy": 30 * x["element_xy"]}, "15 wavelengths apart"),
        (lambda x: {"wavelength": 0.03}, "array wavelength, which track does not read"),
        (lambda x: {"freq_hz": 1e9}, "none called wavelengths"),
        (lambda x: {"Frames": np.zeros((8, 20, 20))}, "none called images"),
        (lambda x: {"y": np.concatenate([x["y"], 0 * x["y"]])}, "50% of the snapshots are all zero, first at step 8"),
        (lambda x: {"dt_s": 100}, "16 beamwidths a step"),
    ],
)
def test_bad_recordings_are_named(change, message, tmp_path, capsys):
    flights = pj.simulate_flights(1, 8, snr_db=-5)
    del flights["wavelengths"]
    np.savez(tmp_path / "a.npz", **flights | change(flights))
    assert main(["track", str(tmp_path / "a.npz"), "--out", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_the_radar_snapshot_gives_its_two_reflectors(data):
    np.testing.assert_allclose(np.sort(radar()[0]), [0, 7], atol=0.2)
