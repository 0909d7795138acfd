import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.search(r'__version__ = "(.+)"', (HERE / "torchrl_video/__init__.py").read_text())[1]

DEMO = ["gymnasium>=1.4,<2", "pygame-ce>=2.5.8,<3"]
TRACKERS = {
    "mlflow": ["mlflow>=3.18.2,<4"],
    "tensorboard": ["tensorboard>=2.22,<3"],
    "trackio": ["trackio>=0.47,<1"],
    "wandb": ["wandb>=0.32,<1"],
}
TEST = [
    *DEMO,
    *(requirement for extra in TRACKERS.values() for requirement in extra),
    "ale-py>=0.12.1",
    "hydra-core>=1.3",
    "ipykernel>=7",
    "matplotlib>=3.11",
    "nbclient>=0.10",
    "playwright>=1.56",
    "psutil>=7.2",
    "pytest>=9.2",
    "pytest-timeout>=2.4",
    "pytest-xdist>=3.9",
    "ray>=2.61",
    "vmas>=1.5.2",
]
CHECK = ["mypy>=2.5,<2.6", "ruff>=0.17.8,<0.18"]
BENCH = [
    *TRACKERS["tensorboard"],
    *DEMO,
    "ale-py>=0.12.1",
    "imageio>=2.39",
    "imageio-ffmpeg>=0.8.2",
    "moviepy>=2.2.1",
    "mujoco>=4.2",
    "playwright>=1.56",
    "psutil>=7.2",
    "torchcodec>=1.0",
]

setup(
    name="torchrl_video",
    version=VERSION,
    description="TorchRL transforms that record what an agent did: exact, cheap and crash-safe.",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    packages=find_packages(include=["torchrl_video*"]),
    package_data={"torchrl_video": ["py.typed", "gallery/static/*"]},
    entry_points={"console_scripts": ["torchrl-video = torchrl_video.cli.main:main"]},
    python_requires=">=3.11",
    # Each range starts at the release that the tests run on. TorchRL's ends there too, because a
    # recorder has to use hooks that are not public.
    install_requires=[
        "av>=18.1.1,<19",
        "cloudpickle>=3.1.3,<4",
        "numpy>=2.4.6,<3",
        "pillow>=11.3",
        "tensordict>=0.15.7,<0.16",
        "torch>=2.14.1,<3",
        "torchrl>=0.15.0,<0.16",
        "torchvision>=0.29.1,<1",
        "tqdm>=4.67",
    ],
    extras_require={
        **TRACKERS,
        "demo": DEMO,
        "test": TEST,
        "check": CHECK,
        "bench": BENCH,
        "dist": ["build>=1.6"],
    },
    classifiers=[
        "Operating System :: POSIX",
        "Programming Language :: Python :: 3.11",
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
        "Typing :: Typed",
    ],
)
