import sys

from torchrl_video.cli.main import main

sys.exit(main())
