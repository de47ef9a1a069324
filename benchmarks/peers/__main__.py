"""`python -m benchmarks.peers PEER FOLDER FAMILY VARIANT`. mgcv.R reads and writes the same files."""

import os
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.peers import Task

peer, folder = import_module(f"benchmarks.peers.{sys.argv[1]}"), Path(sys.argv[2])
y = np.fromfile(folder / "y")
x = np.fromfile(folder / "x").reshape(len(y), -1)
pairs = np.fromfile(folder / "pairs").astype(int).reshape(-1, 2).tolist()
start = sum(os.times()[:4])
predict = peer.fit(Task(folder, sys.argv[3], sys.argv[4], x, y, pairs))
np.array(sum(os.times()[:4]) - start).tofile(folder / "seconds")
np.array(predict(np.fromfile(folder / "new").reshape(-1, x.shape[1])), dtype=float).tofile(folder / "latents")
