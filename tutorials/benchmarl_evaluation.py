"""Films each evaluation of a BenchMARL experiment: MAPPO on VMAS's balance task.

BenchMARL needs TorchRL 0.11, so install it apart: pip install benchmarl vmas .
VMAS needs a display. Without one, run this under xvfb-run.
"""

from pathlib import Path

from benchmarl.algorithms import MappoConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Callback, Experiment, ExperimentConfig
from benchmarl.models import MlpConfig

from torchrl_video import PixelRenderTransform, VideoRecorder

RUN = Path("runs/benchmarl")


class FilmEvaluations(Callback):
    def on_setup(self):
        # VMAS draws the first env of its batch.
        self.recorder = VideoRecorder(RUN, "eval", per_env=True, env_indices=[0], overlay=True)
        env = self.experiment.test_env
        env.append_transform(PixelRenderTransform(mode="rgb_array", on_demand=True))
        env.append_transform(self.recorder)

    def on_evaluation_end(self, rollouts):
        self.recorder.dump(step=self.experiment.total_frames)


if __name__ == "__main__":
    RUN.mkdir(parents=True, exist_ok=True)
    config = ExperimentConfig.get_from_yaml()
    config.save_folder, config.loggers = str(RUN), ["csv"]
    config.render = False  # BenchMARL's own video would render every frame a second time.
    config.max_n_frames, config.evaluation_interval = 2000, 1000
    config.on_policy_collected_frames_per_batch, config.on_policy_n_minibatch_iters = 1000, 2
    task, model = VmasTask.BALANCE.get_from_yaml(), MlpConfig.get_from_yaml()
    Experiment(
        task, MappoConfig.get_from_yaml(), model, 0, config, callbacks=[FilmEvaluations()]
    ).run()
    print(f"To watch the clips: torchrl-video gallery {RUN}")
