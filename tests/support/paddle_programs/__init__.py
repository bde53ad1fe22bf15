"""Small Paddle programs that cover the exporter's translations.

After changing one, renew the archive of their legacy files: see support/paddle_archive.py.
"""

import numpy as np

from support.paddle_programs import control_flow, detection, images, legacy, tensors
from support.paddle_programs.common import MAP, X

# The function, its inputs, and the axes that are saved as dynamic.
PROGRAMS = {
    **{name: (*case, (0,)) for name, case in (tensors.CASES | detection.CASES).items()},
    **{name: (function, [MAP], (0, 2, 3)) for name, function in images.CASES.items()},
    **{name: (function, [X, np.int64([2])], (0,)) for name, function in control_flow.CASES.items()},
}
LEGACY_PROGRAMS = PROGRAMS | {"legacy_only": (legacy.legacy_only, [legacy.SMALL_MAP], (0,))}
