"""What `validate` returns."""

from collections.abc import Sequence

from ortops.graph.files import PathLike, replacing
from ortops.validation.report import json_form, page
from ortops.validation.report.findings import KEPT_INPUTS, Findings


class Report(Findings):
    """The findings, and the ways to save them. True if the validation passed."""

    def to_json(self) -> str:
        """Strict JSON, in which null stands for a number that is not finite."""
        return json_form.render(self)

    def save_html(self, path: PathLike, class_names: Sequence[str] = ()) -> None:
        """Writes one page that needs no other file. Image files are read again for it."""
        with replacing(path) as draft:
            text = page.render(self, class_names or self.class_names)
            draft.write_text(text, encoding="utf-8", errors="replace")
