"""Random outputs in the layouts that detectors have, each with the post-processing that its users run.

Nothing here uses the validator, so it can judge the validator's verdicts.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, logit, softmax

SIZE, CLASSES, POINTS, PROTOTYPES, GRID = 128, 4, 5, 32, 32
STRIDES = (8, 16, 32)
CELLS = np.array([(x, y, s) for s in STRIDES for y in range(SIZE // s) for x in range(SIZE // s)])


@dataclass
class Seen:
    """One object, as a user gets it."""

    label: float
    score: float
    box: np.ndarray
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    """Keypoints, or the corners of a rotated box, with a confidence each."""
    mask: np.ndarray | None = None
    """Probabilities."""
    number: float = 0


@dataclass
class Rows:
    """`count` rows for each image. A few hold objects, one in each quarter of the picture at most."""

    boxes: np.ndarray
    classes: np.ndarray
    is_object: np.ndarray
    angles: np.ndarray
    points: np.ndarray
    coefficients: np.ndarray
    prototypes: np.ndarray

    @classmethod
    def draw(cls, rng, images, count, *, ranked=False):
        shape = (images, count)
        boxes = np.concatenate([rng.uniform(8, 120, (*shape, 2)), rng.uniform(12, 40, (*shape, 2))], axis=2)
        classes, is_object = rng.uniform(1e-4, 0.02, (*shape, CLASSES)), np.zeros(shape, bool)
        for image in range(images):
            found = rng.integers(1, 5)
            rows = np.arange(found) if ranked else rng.choice(count, found, replace=False)
            quarters = rng.permutation([[32, 32], [96, 32], [32, 96], [96, 96]])[:found]
            boxes[image, rows, :2] = quarters + rng.uniform(-8, 8, (found, 2))
            scores = np.sort(rng.uniform(0.3, 0.95, found))[::-1]
            scores[0] = max(scores[0], 0.8)
            classes[image, rows, rng.integers(0, CLASSES, found)], is_object[image, rows] = scores, True
        if ranked:
            classes = np.take_along_axis(classes, np.argsort(-classes.max(axis=2))[..., None], axis=1)
        places = boxes[..., None, :2] + boxes[..., None, 2:] * rng.uniform(-0.5, 0.5, (*shape, POINTS, 2))
        points = np.concatenate([places, rng.uniform(0.3, 1, (*shape, POINTS, 1))], axis=3)
        waves = rng.normal(0, 0.15, (2, images, PROTOTYPES, 1, 1))
        prototypes = np.cos(waves[0] * np.arange(GRID) + waves[1] * np.arange(GRID)[:, None] + 30 * waves[0])
        mixture = rng.normal(0, 0.5, (*shape, PROTOTYPES))
        return cls(
            boxes, classes, is_object, rng.uniform(-0.7, 2.3, (*shape, 1)), points, mixture, prototypes
        )

    @property
    def corners(self):
        return corners_of(self.boxes)

    @property
    def best(self):
        """Score and label."""
        return np.stack([self.classes.max(axis=2), self.classes.argmax(axis=2)], axis=2)

    @property
    def mask_logits(self):
        centres = (np.arange(GRID) + 0.5) * SIZE / GRID
        x, y, width, height = np.moveaxis(self.boxes[..., None, None], 2, 0)
        return 8 * (1 - np.hypot((centres - x) / width, (centres[:, None] - y) / height) * 2)

    def tail(self, task):
        points = self.points.reshape(*self.is_object.shape, -1)
        return {"detect": points[..., :0], "segment": self.coefficients, "pose": points, "obb": self.angles}[
            task
        ]


def corners_of(boxes):
    return np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], axis=-1)


def join(*parts):
    return np.concatenate(parts, axis=-1)


def shaped(seen, task, box, tail, prototypes):
    """Adds what the task has besides a box. For a rotated one, `box` is its centre and size."""
    if task == "obb":
        turn = (
            np.exp(1j * tail[0])
            * (np.array([-1, 1, 1, -1]) * box[2] + 1j * np.array([-1, -1, 1, 1]) * box[3])
            / 2
        )
        seen.points = np.column_stack([turn.real + box[0], turn.imag + box[1], np.ones(4)])
        seen.box = join(seen.points[:, :2].min(axis=0), seen.points[:, :2].max(axis=0))
    elif task == "pose":
        seen.points = tail.reshape(-1, 3)
    elif task == "segment":
        x, y = np.meshgrid(*[(np.arange(GRID) + 0.5) * SIZE / GRID] * 2)
        inside = (x > seen.box[0] + 4) & (x < seen.box[2] - 4) & (y > seen.box[1] + 4) & (y < seen.box[3] - 4)
        seen.mask = np.where(inside, expit(np.einsum("c,chw->hw", tail, prototypes)), np.nan)
    return seen


def prototypes_of(outputs, image):
    return outputs["output1"][image] if "output1" in outputs else None


def above(scores, least):
    """Each row and class whose score is high enough."""
    return [(row, label, scores[row, label]) for row, label in np.argwhere(scores > least)]


class Layout:
    is_list = False
    metadata = {}  # noqa: RUF012

    def shuffled(self, outputs, rng):
        """The same list in another order."""
        count = next(iter(outputs.values())).shape[1]
        order = rng.permutation(count)
        return {
            name: each if name == "output1" or each.ndim < 2 else each[:, order]
            for name, each in outputs.items()
        }


class Yolo(Layout):
    def __init__(self, task):
        self.task = task
        self.metadata = {"task": task, "names": str(dict(enumerate("abcd"))), "kpt_shape": f"[{POINTS}, 3]"}

    def with_prototypes(self, table, rows):
        return {"output0": table} | ({"output1": rows.prototypes} if self.task == "segment" else {})


class YoloV8(Yolo):
    def draw(self, rng, images):
        rows = Rows.draw(rng, images, len(CELLS))
        return self.with_prototypes(join(rows.boxes, rows.classes, rows.tail(self.task)).swapaxes(1, 2), rows)

    def see(self, outputs, image, least):
        table, prototypes = outputs["output0"][image].T, prototypes_of(outputs, image)
        for row, label, score in above(table[:, 4 : 4 + CLASSES], least):
            seen = Seen(label, score, corners_of(table[row, :4]))
            yield shaped(seen, self.task, table[row, :4], table[row, 4 + CLASSES :], prototypes)


class YoloV5(Yolo):
    anchors = 3 * len(CELLS)

    def draw(self, rng, images):
        rows = Rows.draw(rng, images, self.anchors)
        objectness = rows.classes.max(axis=2, keepdims=True) / 0.96
        table = join(self.encoded(rows.boxes), objectness, rows.classes / objectness, rows.tail(self.task))
        return self.with_prototypes(table, rows)

    def see(self, outputs, image, least):
        table, prototypes = outputs["output0"][image], prototypes_of(outputs, image)
        boxes = corners_of(self.decoded(table[:, :4]))
        for row, label, score in above(table[:, 4:5] * table[:, 5 : 5 + CLASSES], least):
            yield shaped(
                Seen(label, score, boxes[row]), self.task, None, table[row, 5 + CLASSES :], prototypes
            )

    def encoded(self, boxes):
        return boxes

    decoded = encoded


class YoloX(YoloV5):
    anchors = len(CELLS)

    def draw(self, rng, images):
        outputs = super().draw(rng, images)
        outputs["output0"][..., :2] = rng.uniform(-0.5, 1.5, (images, self.anchors, 2))
        return outputs

    def encoded(self, boxes):
        return join(boxes[..., :2], np.log(boxes[..., 2:] / CELLS[:, 2:]))

    def decoded(self, boxes):
        return join(boxes[:, :2] + CELLS[:, :2], np.exp(boxes[:, 2:])) * CELLS[:, 2:]


class YoloList(Yolo):
    """After suppression, padded with zeros, or else the best rows of a model that needs none."""

    is_list = True

    def __init__(self, task, is_padded):
        super().__init__(task)
        self.is_padded = is_padded

    def draw(self, rng, images):
        rows = Rows.draw(rng, images, 100, ranked=True)
        table = join(rows.boxes if self.task == "obb" else rows.corners, rows.best, rows.tail(self.task))
        return self.with_prototypes(table * rows.is_object[..., None] if self.is_padded else table, rows)

    def see(self, outputs, image, least):
        prototypes = prototypes_of(outputs, image)
        for row in outputs["output0"][image]:
            if row[4] > least and row[5] != -1:
                yield shaped(Seen(row[5], row[4], row[:4]), self.task, row[:4], row[6:], prototypes)


class Queries(Layout):
    """The DETR family."""

    is_list = True

    def __init__(self, boxes, logits, masks=None, *, has_no_object=False):
        self.boxes, self.logits, self.masks, self.has_no_object = boxes, logits, masks, has_no_object

    def draw(self, rng, images):
        rows = Rows.draw(rng, images, 30)
        logits = logit(rows.classes)
        if self.has_no_object:
            logits = np.log(join(rows.classes * 0.9, 1 - 0.9 * rows.classes.sum(axis=2, keepdims=True))) + 5
        outputs = {self.logits: logits, self.boxes: rows.boxes / SIZE, self.masks: rows.mask_logits}
        return {name: each for name, each in outputs.items() if name}

    def see(self, outputs, image, least):
        logits = outputs[self.logits][image]
        for row, label, score in above(
            softmax(logits, 1)[:, :-1] if self.has_no_object else expit(logits), least
        ):
            box = corners_of(outputs[self.boxes][image, row]) * SIZE if self.boxes else np.zeros(4)
            yield Seen(label, score, box, mask=expit(outputs[self.masks][image, row]) if self.masks else None)


class DeployedDetr(Layout):
    """RT-DETR and D-FINE with their own post-processing."""

    is_list = True

    def draw(self, rng, images):
        rows = Rows.draw(rng, images, 100, ranked=True)
        return {
            "labels": rows.classes.argmax(axis=2),
            "boxes": rows.corners,
            "scores": rows.classes.max(axis=2),
        }

    def see(self, outputs, image, least):
        for label, box, score in zip(*(each[image] for each in outputs.values()), strict=True):
            if score > least and label != -1:
                yield Seen(label, score, box)


class PicoDet(Layout):
    def draw(self, rng, images):
        rows, ends = Rows.draw(rng, images, len(CELLS)), np.cumsum([(SIZE // s) ** 2 for s in STRIDES])[:-1]
        parts = (
            *np.split(rows.classes, ends, 1),
            *np.split(rng.normal(0, 2, (images, len(CELLS), 32)), ends, 1),
        )
        return {f"transpose_{index}": part for index, part in enumerate(parts)}

    def see(self, outputs, image, least):
        parts = [each[image] for each in outputs.values()]
        for row, label, score in above(np.vstack(parts[:3]), least):
            left, top, right, bottom = softmax(np.vstack(parts[3:])[row].reshape(4, 8), axis=1) @ np.arange(8)
            x, y, stride = CELLS[row] + [0.5, 0.5, 0]
            yield Seen(label, score, np.array([x - left, y - top, x + right, y + bottom]) * stride)


class WithoutNms(Layout):
    """PP-YOLOE, YOLO-NAS and any model that is cut off before its suppression."""

    def draw(self, rng, images):
        rows = Rows.draw(rng, images, len(CELLS))
        return {"boxes": rows.corners, "scores": rows.classes.swapaxes(1, 2)}

    def see(self, outputs, image, least):
        for row, label, score in above(outputs["scores"][image].T, least):
            yield Seen(label, score, outputs["boxes"][image, row])


class MMRotate(Layout):
    is_list = True

    def draw(self, rng, images):
        rows = Rows.draw(rng, images, 8, ranked=True)
        table = join(rows.boxes, rows.angles, rows.best[..., :1]) * rows.is_object[..., None]
        return {"dets": table, "labels": np.where(rows.is_object, rows.classes.argmax(axis=2), -1)}

    def see(self, outputs, image, least):
        for row, label in zip(outputs["dets"][image], outputs["labels"][image], strict=True):
            if row[5] > least and label != -1:
                yield shaped(Seen(label, row[5], None), "obb", row[:4], row[4:], None)


class TensorRt(Layout):
    is_list = True

    def draw(self, rng, images):
        rows = Rows.draw(rng, images, 8, ranked=True)
        return {
            "det_boxes": rows.corners * rows.is_object[..., None],
            "det_scores": rows.classes.max(axis=2) * rows.is_object,
            "det_classes": rows.classes.argmax(axis=2) * rows.is_object,
            "num_dets": rows.is_object.sum(axis=1),
        }

    def see(self, outputs, image, least):
        boxes, scores, labels, count = (each[image] for each in outputs.values())
        yield from (Seen(labels[n], scores[n], boxes[n]) for n in range(8)[:count] if scores[n] > least)

    def shuffled(self, outputs, rng):
        return super().shuffled(outputs, rng) if (outputs["num_dets"] == 8).all() else outputs


class Joined(Layout):
    """torchvision's detectors, with all images' rows joined, and a number of the user's own for each."""

    is_list = True

    def draw(self, rng, images):
        rows = Rows.draw(rng, images, 4, ranked=True)
        parts = {
            "boxes": rows.corners,
            "labels": rows.classes.argmax(axis=2),
            "scores": rows.classes.max(axis=2),
            "masks": expit(rows.mask_logits)[:, :, None],
            "keypoints": rows.points,
            "plate_number": rng.integers(10**5, 10**6, (images, 4)).astype(float),
        }
        return {name: each[rows.is_object] for name, each in parts.items()} | {
            "counts": rows.is_object.sum(axis=1)
        }

    def see(self, outputs, image, least):
        *columns, counts = outputs.values()
        for box, label, score, mask, points, number in list(zip(*columns, strict=True))[
            counts[:image].sum() :
        ][: counts[image]]:
            if score > least:
                yield Seen(label, score, box, points, mask[0], number)

    def shuffled(self, outputs, rng):
        order = np.lexsort(
            [
                rng.random(outputs["counts"].sum()),
                np.repeat(np.arange(len(outputs["counts"])), outputs["counts"]),
            ]
        )
        return {name: each if name == "counts" else each[order] for name, each in outputs.items()}


TASKS = ("detect", "segment", "pose", "obb")
LAYOUTS = {
    **{f"v8 {task}": YoloV8(task) for task in TASKS},
    **{f"{task} with NMS": YoloList(task, is_padded=True) for task in TASKS},
    **{f"NMS-free {task}": YoloList(task, is_padded=False) for task in TASKS},
    **{f"v5 {task}": YoloV5(task) for task in TASKS[:3]},
    "YOLOX": YoloX("detect"),
    "DETR": Queries("pred_boxes", "logits", has_no_object=True),
    "RT-DETR": Queries("pred_boxes", "logits"),
    "RF-DETR with masks": Queries("dets", "labels", "masks"),
    "Mask2Former": Queries(None, "class_queries_logits", "masks_queries_logits", has_no_object=True),
    "D-FINE": DeployedDetr(),
    "PicoDet": PicoDet(),
    "without NMS": WithoutNms(),
    "MMRotate": MMRotate(),
    "TensorRT": TensorRt(),
    "torchvision": Joined(),
}
