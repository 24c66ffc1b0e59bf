"""Environments in which nvidia-smi is the stand-in."""

import os
from pathlib import Path

STAND_INS = Path(__file__).parent
T4, A100, RTX_4090 = "Tesla T4,7.5,15360", "NVIDIA A100-SXM4-40GB,8.0,40960", "NVIDIA GeForce RTX 4090,8.9,24564"


def machine(*gpus, driver="580.95.05"):
    return {
        "PATH": f"{STAND_INS / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "STAND_IN_GPUS": ";".join(gpus),
        "STAND_IN_DRIVER": driver,
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(gpus)))),
    }
