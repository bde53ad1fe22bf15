"""Whether two sets of post-processed objects differ so clearly that no tolerance could cover it."""

import numpy as np

THRESHOLD = 0.25


def sees_a_change(see, got, want, images, tolerances):
    """`see(outputs, image, least score)` gives the objects. Each side must have all that the other has."""
    least = max(THRESHOLD, tolerances.min_score)
    with np.errstate(all="ignore"):
        for image in range(images):
            for one, other in ((got, want), (want, got)):
                twins = list(see(other, image, max(least - 3 * tolerances.score, 0.05)))
                for seen in see(one, image, least + 1e-6):
                    if not any(looks_the_same(seen, twin, tolerances) for twin in twins):
                        return True
    return False


def looks_the_same(a, b, tolerances):
    """With a margin, so that the last bit of a number at a tolerance decides nothing."""
    size = np.abs([*(a.box[2:] - a.box[:2]), *(b.box[2:] - b.box[:2])]).max()
    pixels = 1.5 * max(tolerances.box, (1 - (tolerances.iou or 1)) * size)
    # A product of two scores, as in YOLOv5, can change by the tolerance of each.
    if a.label != b.label or np.round(a.number) != np.round(b.number):
        return False
    if not abs(a.score - b.score) <= 2.1 * tolerances.score:
        return False
    is_seen = np.maximum(a.points[:, 2], b.points[:, 2]) >= (0.5 if tolerances.iou else 0)
    # The corners of a rotated box can start from any of the four.
    turns = range(4) if len(a.points) == 4 else [0]
    shift = min(
        np.abs(a.points - np.roll(b.points, turn, axis=0))[is_seen, :2].max(initial=0) for turn in turns
    )
    if len(a.points) == 4 and tolerances.iou:
        shift /= 3  # A box that is nearly square can turn far, and overlap itself well.
    confidence = np.abs(a.points - b.points)[:, 2].max(initial=0)
    if not (
        np.abs(a.box - b.box).max() <= pixels and shift <= pixels and confidence <= 1.5 * tolerances.score
    ):
        return False
    if a.mask is None:
        return True
    gap = np.nan_to_num(np.abs(a.mask - b.mask))
    if not tolerances.iou:
        return gap.max() <= 1.5 * tolerances.score
    changed = (gap > 1.5 * tolerances.score) & ((a.mask > 0.5) != (b.mask > 0.5))
    return changed.sum() <= 0.75 * ((a.mask > 0.5) | (b.mask > 0.5)).sum() + 8
