import math

import matplotlib
import pytest
import torch

from test.helpers import all_warnings, mean_error, moving_ramp, noise
from torchrl_video.frames.geometry import grid_size, tile
from torchrl_video.frames.layout import find_layout
from torchrl_video.frames.origin import Origin
from torchrl_video.frames.rgb import RGBConverter, Style


def painter(declared=None, **style):
    return RGBConverter(Style.parse(**style), "'pixels'", Origin(declared))


def levels(paint, values, dtype=torch.float32):
    return paint(torch.tensor(values, dtype=dtype).view(1, -1, 1))[0, :, 0].tolist()


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((8, 9), "hw"),
        ((3, 3), "hw"),
        *[((8, 9, channels), "hwc") for channels in (1, 3, 4)],
        *[((channels, 8, 9), "chw") for channels in (1, 3, 4)],
        ((4, 4, 3), "hwc"),
        ((3, 4, 4), "chw"),
        ((3, 8, 9, 3), "hwc"),
    ],
)
def test_layout_is_inferred(shape, layout):
    assert find_layout(shape, None, "x") == layout


@pytest.mark.parametrize(
    ("shape", "layout"),
    [((3, 8, 3), None), ((1, 8, 3), None), ((5, 8, 9), None), ((8, 9, 3), "chw")],
)
def test_an_unclear_layout_names_the_argument(shape, layout):
    with pytest.raises(ValueError, match="layout="):
        find_layout(shape, layout, "x")


@pytest.mark.parametrize("size", [(9, 12), (10, 7), (5, 5), (11, 20)])
@pytest.mark.parametrize("side", [1, 4, 7, 10, 13])
def test_crop_equals_torchvision(size, side):
    center_crop = pytest.importorskip("torchvision.transforms.functional").center_crop
    images = noise(2, 3, *size)
    cropped = painter(center_crop=side)(images.movedim(1, -1))
    assert torch.equal(cropped.movedim(-1, 1), center_crop(images, [side, side]))


def test_crop_pads_with_black_whatever_the_range():
    assert painter(center_crop=3, value_range=(-1, 1))(torch.ones(1, 1, 1)).sum() == 3 * 255


@pytest.mark.parametrize("count", [1, 2, 3, 5, 6, 9, 17])
@pytest.mark.parametrize(("columns", "padding"), [(8, 2), (None, 0), (2, 1)])
def test_grid_equals_torchvision(count, columns, padding):
    make_grid = pytest.importorskip("torchvision.utils").make_grid
    images = noise(count, 3, 5, 7)
    grid = tile(images.movedim(1, -1), columns, padding)
    expected = make_grid(images, columns or math.ceil(math.sqrt(count)), padding)
    assert torch.equal(grid.movedim(-1, 0), expected)
    assert grid.shape[:2] == grid_size(count, (5, 7), columns, padding)


@pytest.mark.parametrize("resize", [3, (12, 15)])
def test_whole_number_enlargement_is_sharp(resize):
    images = noise(2, 4, 5, 3)
    expected = images.repeat_interleave(3, 1).repeat_interleave(3, 2)
    assert torch.equal(painter(resize=resize)(images), expected)


def test_shrinking_averages():
    images = moving_ramp(2).movedim(1, -1)
    expected = images.float().view(2, 24, 2, 32, 2, 3).mean((2, 4))
    assert mean_error(painter(resize=0.5)(images[None])[0], expected) < 1


def test_ranges():
    assert levels(painter(), [0, 0.2, 1]) == [0, 51, 255]
    assert levels(painter(), [0, 51, 255]) == [0, 51, 255]
    assert levels(painter(), [0, 51, 255], torch.int64) == [0, 51, 255]
    assert levels(painter(), [0, 1], torch.bool) == [0, 255]
    assert levels(painter(declared=(-1, 1)), [-1, -0.6, 1]) == [0, 51, 255]
    assert levels(painter(declared=(-1, 1), value_range=(0, 10)), [0, 2, 10]) == [0, 51, 255]
    assert levels(painter(value_range=(0, 5)), [0, 1, 5], torch.uint8) == [0, 51, 255]
    assert levels(painter(value_range="auto"), [-5, -3, 5, math.inf]) == [0, 51, 255, 255]
    assert levels(painter(), [math.nan, 1, math.inf, -math.inf]) == [0, 255, 255, 0]


def test_the_range_is_decided_once_by_the_first_frame_that_is_not_zero():
    paint = painter()
    assert [levels(paint, frame) for frame in ([0, 0], [0, 200], [0, 1])] == [
        [0, 0],
        [0, 200],
        [0, 1],
    ]


@pytest.mark.parametrize("values", [[-1, 1], [0, 1000], [-2.1, 2.6]])
def test_an_unknown_range_names_the_argument(values):
    with pytest.raises(ValueError, match="value_range"):
        levels(painter(), values)


def test_values_clamp_with_one_warning():
    paint = painter(value_range=(0, 1))
    assert levels(paint, [-3, 7]) == [0, 255]
    with pytest.warns(UserWarning, match="from -3 to 7"):
        paint.levels.warn_of_range()
    levels(paint, [-3, 9])
    with all_warnings("error"):
        paint.levels.warn_of_range()


@pytest.mark.parametrize("name", ["viridis", "magma", "inferno", "plasma", "turbo", "gray"])
def test_colormaps_match_matplotlib(name):
    depth = torch.linspace(0, 1, 256)
    expected = torch.tensor(matplotlib.colormaps[name](depth.numpy())[:, :3] * 255)
    assert mean_error(painter(colormap=name)(depth.view(1, -1, 1))[0], expected) < 1.5


def test_nan_is_black_under_a_colormap():
    colours = painter(colormap="viridis")(torch.tensor([math.nan, 0, 1]).view(1, 3, 1))[0]
    assert colours.any(-1).tolist() == [False, True, True]


def test_labels_get_distinct_colours_that_never_blend():
    labels = torch.arange(20).view(4, 5, 1)
    colours = painter(colormap="labels", resize=1.7)(labels)
    assert len(colours.flatten(0, 1).unique(dim=0)) == 20
    assert not colours[0, 0].any()


def test_all_steps_work_on_another_device_without_reading_it():
    paint = painter(value_range=(0, 1), colormap="turbo", center_crop=10, resize=2)
    grid = tile(paint(torch.empty(5, 8, 12, 1, device="meta")), None, 1)
    assert (grid.shape, grid.dtype, grid.is_meta) == ((43, 64, 3), torch.uint8, True)
