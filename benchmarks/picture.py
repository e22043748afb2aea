"""The README's picture, from simulated data: python -m benchmarks.picture"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from skimage import data, transform

import pmjump as pj
from benchmarks.scale import slide

figure, (cells, brain, sky) = plt.subplots(1, 3, figsize=(10.5, 3.3), layout="constrained")
found = pj.segment(image := slide(160, 3, 32)[0])
cells.imshow(image, cmap="gray")
cells.contour(found.pixel_probability, [0.1, 0.9], cmap="spring", linewidths=0.7)
cells.set(title=found.headline, xticks=[], yticks=[])

atlas = transform.rescale(data.shepp_logan_phantom(), 0.4, anti_aliasing=True)
patient = transform.swirl(transform.rotate(atlas, 10), strength=0.8, radius=110)
brain.imshow(patient, cmap="gray")
for axis in pj.register(atlas, patient, draws=0).positions:
    brain.contour(axis, np.arange(0, 160, 10), colors="deepskyblue", linewidths=0.6)
brain.set(title="an atlas's grid on a patient", xticks=[], yticks=[])

flights = pj.simulate_flights(3, snr_db=-15, seed=2)
sky.plot(*flights["uv"].T, "k", linewidth=0.8)
for number, rows in pj.track(flights["y"], flights["element_xy"], draws=20).tracks.groupby("track"):
    sky.errorbar(rows["u"], rows["v"], rows["v_sd"], rows["u_sd"], fmt="none", ecolor=f"C{number}")
sky.set(title="tracks at -15 dB, over the truth", xticks=[], yticks=[], box_aspect=1)
figure.savefig(Path(__file__).parents[1] / "docs/results.png", dpi=90)
