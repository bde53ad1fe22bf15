"""Model inputs from images, `.npz` and `.npy` files and folders of them, read one run at a time."""

from ortops.inputs.preprocessing import Placement, Preprocessing
from ortops.inputs.reader import Feeds, InputReader, ModelInput, Sample, read_inputs
from ortops.inputs.sources import Run, Source, Sources, find_sources, holds_arrays, load_arrays
