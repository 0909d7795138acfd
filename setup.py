import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.search(r'__version__ = "(.+)"', (HERE / "torchrl_video/__init__.py").read_text())[1]

DEMO = ["gymnasium>=1.1", "pygame-ce"]  # TorchRL refuses Gymnasium 1.0.
TRACKERS = {name: [name] for name in ("mlflow", "tensorboard", "trackio", "wandb")}
QUICK = [
    *DEMO,
    "ale-py",
    "hydra-core>=1.3",
    "matplotlib",
    "minigrid",
    "nbclient",
    "playwright",
    "pytest>=8",
    "pytest-timeout",
    "pytest-xdist",
    "tensorboard",
]
EXPORTS = {"lerobot": ["pyarrow"], "minari": ["h5py"]}  # Neither needs the library itself.
SB3 = ["stable-baselines3>=2.4"]
MUJOCO = ["mujoco>=3.2"]
TEST = [
    *QUICK,
    *TRACKERS,
    *SB3,
    *MUJOCO,
    "dm-control",
    "flask",
    "flask-cors",
    "gymnasium-robotics",
    "h5py",
    "highway-env",
    "ipykernel",
    "marionette-driver",
    "minari",
    "mo-gymnasium",
    "moto[s3]",
    "moviepy>=2.2",
    "mujoco-mjx",
    "opencv-python-headless",  # For the Atari wrappers of Stable-Baselines3.
    "pyarrow",
    "ray",
    "s3fs",
    "shimmy",
    "torchvision",
    "transformers",
    "vmas",
]
# mypy checks the wrappers against the libraries that they wrap.
CHECK = ["mypy>=2.5,<2.6", "ruff>=0.17.8,<0.18", "gymnasium>=1.1", *SB3]
BENCH = [
    *TRACKERS["tensorboard"],
    *EXPORTS["lerobot"],
    *EXPORTS["minari"],
    *DEMO,
    *SB3,
    "ale-py>=0.12.1",
    "imageio>=2.39",
    "imageio-ffmpeg>=0.8.2",
    "jax",
    "moviepy>=2.2.1",
    "mujoco>=4.2",
    "playwright>=1.56",
    "psutil>=7.2",
    "torchcodec>=1.0",
    "torchvision",
]

setup(
    name="torchrl_video",
    version=VERSION,
    description="TorchRL transforms that record what an agent did: exact, cheap and crash-safe.",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    packages=find_packages(include=["torchrl_video*"]),
    package_data={"torchrl_video": ["py.typed", "*.pyi", "gallery/static/*", "media/fonts/*"]},
    entry_points={"console_scripts": ["torchrl-video = torchrl_video.cli.main:main"]},
    python_requires=">=3.10",
    # `make test-oldest` runs on these floors. TorchRL chooses its own tensordict.
    install_requires=[
        "av>=13",
        "cloudpickle",
        "fsspec",
        "lazy-loader>=0.4",
        "numpy>=1.26",
        "pillow>=10.1",
        "portalocker>=3",
        "psutil",
        "pyyaml",
        "pywin32; sys_platform == 'win32'",  # For portalocker's shared locks.
        "torch>=2.7",
        "torchrl>=0.11",
        "tqdm",
        "typing-extensions",
    ],
    extras_require={
        **TRACKERS,
        **EXPORTS,
        "genrl": ["transformers"],  # For the pretrained encoder of its tutorial.
        "s3": ["s3fs"],
        "gcs": ["gcsfs"],
        "azure": ["adlfs"],
        "gymnasium": ["gymnasium>=1"],
        "sb3": SB3,
        "mujoco": MUJOCO,
        "demo": DEMO,
        "quick": QUICK,
        "test": TEST,
        "check": CHECK,
        "bench": BENCH,
        "dist": ["build>=1.6"],
    },
    classifiers=[
        "Operating System :: POSIX",
        "Operating System :: Microsoft :: Windows",
        *(f"Programming Language :: Python :: 3.{minor}" for minor in range(10, 14)),
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
        "Typing :: Typed",
    ],
)
