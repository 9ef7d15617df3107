"""A worker's copies of the user's files. Each lies at its own absolute path, below one folder."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from autotune.codegen.built_in import TEMPLATES
from autotune.codegen.catalog import Tunable, is_family_file, load_tunable
from autotune.core.family import Family
from autotune.core.problem import Problem
from autotune.core.trial import Trial, Variant
from autotune.tuner.cluster.files import UserFiles
from autotune.tuner.request import Request


class FileCopies:
    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def write(self, files: UserFiles) -> None:
        for path in (*files.contents, *files.links):
            self._copy_of(path).parent.mkdir(parents=True, exist_ok=True)
        for path, content in files.contents.items():
            self._copy_of(path).write_bytes(content)
        for path, target in files.links.items():
            self._copy_of(path).symlink_to(self._copy_of(target))
        sys.path += [str(self._copy_of(folder)) for folder in files.import_path]

    def tunable(self, request: Request, problem: Problem) -> Tunable:
        """What the request made of the problem's operation on the user's machine."""
        tunable = None
        if is_family_file(request.op):
            tunable = load_tunable(str(self._copy_of(request.op)))
        if tunable is None or tunable.operation.name != problem.op:
            tunable = load_tunable(problem.op)
        if file := request.kernel.file:
            folders = [self._copy_of(folder) for folder in request.kernel.include_dirs]
            for folder in folders:
                folder.mkdir(parents=True, exist_ok=True)
            kernel = replace(request.kernel, file=self._copy_of(file), include_dirs=folders)
            request = replace(request, kernel=kernel)
        tunable = request.narrowed(tunable, problem)
        return replace(tunable, families=tuple(map(self._with_copied_template, tunable.families)))

    def original_text(self, text: str) -> str:
        """With its paths as they are on the user's machine."""
        return text.replace(str(self._root), "")

    def original_variant(self, variant: Variant) -> Variant:
        template = self.original_text(variant.recipe.template)
        folders = [self.original_text(folder) or "/" for folder in variant.recipe.include_dirs]
        steps = self.original_text(variant.recipe.step_file)
        recipe = replace(variant.recipe, template=template, include_dirs=folders, step_file=steps)
        return replace(variant, recipe=recipe)

    def original_trial(self, trial: Trial) -> Trial:
        return replace(trial, variant=self.original_variant(trial.variant))

    def _with_copied_template(self, family: Family) -> Family:
        """A family file may give its template's whole path."""
        template = (TEMPLATES / family.template).resolve()
        if template.is_relative_to(TEMPLATES) or template.is_relative_to(self._root):
            return family
        return replace(family, template=self._copy_of(family.template))

    def _copy_of(self, path: str | os.PathLike[str]) -> Path:
        return self._root / Path(path).relative_to("/")
