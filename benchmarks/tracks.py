"""`track`: python -m benchmarks.tracks {flights [FIRST_SEED LAST_SEED], noise, recordings, recognition}"""

import sys
import time

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

import pmjump as pj
from benchmarks import DATA
from pmjump.distributions.tracks.motions import body_axes

CUT_OFF = 0.0625


def score(truth, tracks):
    """Mean GOSPA over the steps, and whether each matched point lies in its 90% region."""
    errors, covered = [], []
    for step in range(truth.shape[1]):
        real, rows = truth[~np.isnan(truth[:, step, 0]), step], tracks[tracks["step"] == step]
        gaps = real[:, None] - rows[["u", "v"]].to_numpy()
        squares = np.minimum(np.square(gaps).sum(axis=-1), CUT_OFF**2)
        pairs = linear_sum_assignment(squares)
        errors.append(np.sqrt(squares[pairs].sum() + CUT_OFF**2 / 2 * abs(len(real) - len(rows))))
        (u, v), r = (
            (gaps[pairs] / rows[["u_sd", "v_sd"]].to_numpy()[pairs[1]]).T,
            rows["uv_correlation"].to_numpy()[pairs[1]],
        )
        covered += list(
            ((u * u - 2 * r * u * v + v * v) / (1 - r * r) < stats.chi2(2).ppf(0.9))[squares[pairs] < CUT_OFF**2]
        )
    return np.mean(errors), covered


def flights(first=11, last=20, *levels):
    sys.path.insert(0, str(DATA.parent / "peers"))
    from tracks_scenario import make

    for level in levels or (0, -10, -13, -15, -17):
        errors, covered, seconds = [], [], []
        for seed in range(first, last + 1):
            scenario, start = make(DATA / "tracks/adsb_segments.csv", seed, level), time.process_time()
            result = pj.track(scenario["y"], scenario["element_xy"], scenario["dt_s"])
            seconds.append(time.process_time() - start)
            error, inside = score(scenario["uv"], result.tracks)
            errors, covered = [*errors, error], covered + inside
        print(
            f"{level} dB: GOSPA {np.mean(errors):.4f}, covered {np.mean(covered):.0%}, {np.median(seconds):.0f} CPU s",
            np.round(errors, 4),
            flush=True,
        )


def noise():
    recordings = (pj.simulate_flights(0, 100, seed=seed) for seed in range(10))
    print("tracks in pure noise:", [pj.track(x["y"], x["element_xy"]).tracks["track"].nunique() for x in recordings])


def radar():
    """The two reflectors' angles, in degrees."""
    recording = np.load(DATA / "tracks/radar_two_reflectors.npz")
    tracks = pj.track(recording["y"][None, None], np.outer(recording["element_x"], [1, 0])).tracks
    return np.degrees(np.arcsin(tracks["u"].to_numpy())), tracks["snr_db"].to_numpy()


def sources_model(array, y, dynamic_range_db):
    """Sources that stand still in a room, whose echoes carry a third of the power."""
    with pm.Model() as model:
        marks = {"x": pm.Uniform.dist(0.15, 1.2), "y": pm.Uniform.dist(-0.2, 1.1), "snr_db": pm.Uniform.dist(-20, 0)}
        sources = pj.Scene("sources", pm.Poisson.dist(2), marks).marks
        noise = array.noise_floor(np.mean(abs(y) ** 2, axis=(0, 2, 3)), dynamic_range_db)
        positions = pt.stack([sources.x, sources.y], axis=-1)[:, None]
        pj.ArraySnapshots("heard", array, positions, 10 ** (sources.snr_db[:, None] / 10), noise, observed=y)
    return model


def recordings(seed=1, trials=10, dynamic_range_db=10):
    print("radar: degrees {} at {} dB".format(*np.round(radar(), 2)))
    room, rng = np.load(DATA / "tracks/microphones_nine_sources.npz"), np.random.default_rng(seed)
    array = pj.SensorArray(room["mic_xy"], 340 / room["freq_hz"], near_field=True)
    responses = room["h"] / np.sqrt(np.mean(abs(room["h"]) ** 2, axis=(1, 2), keepdims=True))
    for count in (1, 2, 3):
        counts, errors = [], []
        for _ in range(trials):
            chosen = rng.choice(9, count, replace=False)
            signals = rng.normal(size=(count, len(room["freq_hz"]), 8, 2)) @ [1, 1j]
            model = sources_model(array, np.einsum("kfp,kfl->flp", responses[chosen], signals)[None], dynamic_range_db)
            point = model.initial_point()
            chain = pj.JumpDiffusion(model=model, initial_point=point).iterate(
                point, tune=80, draws=30, seed=rng, moves=150
            )
            scenes = [model["sources"].unpack(value["sources"]) for value, _ in list(chain)[80:]]
            counts.append(int(stats.mode([len(scene.x) for scene in scenes]).mode))
            distances = [
                np.linalg.norm(room["source_xy"][chosen, None] - np.column_stack([s.x, s.y]), axis=-1) for s in scenes
            ]
            errors.append(np.median([d[linear_sum_assignment(d)].max() for d in distances if d.size]))
        print(
            f"{count} sources: found {counts}; the worst is off by {np.round(np.multiply(100, errors))} cm", flush=True
        )


def rotations(angles):
    return Rotation.from_matrix(np.moveaxis(np.array(body_axes(angles)), (0, 1), (-1, -2)))


def frame_by_frame(recording, camera, noise, rng):
    """For each frame alone, given the true direction: the likeliest type, and the posterior mean orientation."""
    prior, present = pj.RigidBodyMotion(), ~np.isnan(recording["uv"][0, :, 0])
    angles = np.column_stack([rng.uniform(-np.pi, np.pi, 1500), rng.normal(0, (prior.pitch, prior.roll), (1500, 2))])
    types, means = [], []
    for step in np.flatnonzero(present)[::4]:
        states = np.column_stack([np.tile(recording["states"][0, step, :3], (len(angles), 1)), angles])[None]
        views = np.array([camera.simulate(states, np.ones(states.shape[:2]), np.array([kind]), 0) for kind in range(3)])
        weights = special.softmax(-np.square(views - recording["images"][step]).sum(axis=(2, 3)) / 2 / noise**2)
        types.append(weights.sum(axis=1).argmax())
        means.append(
            (
                rotations(angles).mean(weights.sum(axis=0)).inv() * rotations(recording["states"][0, step, 3:])
            ).magnitude()
        )
    return np.array(types), np.degrees(means)


def recognition(first=0, trials=40, noise=2.0):
    camera, rows = pj.Camera(), []
    for seed in range(first, first + trials):
        recording = pj.simulate_flights(1, 40, camera=camera, image_noise=noise, seed=seed)
        result = pj.track(recording["y"], recording["element_xy"], images=recording["images"], camera=camera, draws=30)
        tracks, kind = result.tracks.query("track == 1"), recording["types"][0]
        found = rotations(np.radians(tracks[["yaw", "pitch", "roll"]].to_numpy()))
        error = np.degrees((found.inv() * rotations(recording["states"][0, tracks["step"], 3:])).magnitude())
        types, errors = frame_by_frame(recording, camera, noise, np.random.default_rng(seed))
        rows.append((result.types.iloc[0].argmax() == kind, np.mean(types == kind), error.mean(), errors.mean()))
    print(
        "type right {:.0%} jointly, {:.0%} from one frame; orientation off by {:.1f} and {:.1f} degrees".format(
            *np.mean(rows, axis=0)
        )
    )


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
