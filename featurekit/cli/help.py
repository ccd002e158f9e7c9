"""Formats a command's --help in titled groups. The few options that a first study needs come first."""

import click

#: The options that each command shows first. They are not shown again in their group.
FIRST_OPTIONS = {
    "scan": ("labels", "id_column", "label_column", "roi"),
    "check": ("manifest", "task", "classes", "out"),
    "run": ("manifest", "table", "task", "classes", "covariate", "out"),
    "extract": ("manifest", "model", "export", "export_inputs", "out"),
    "select-and-classify": ("manifest", "table", "task", "classes", "covariate", "out"),
    "fine-tune": ("manifest", "task", "classes", "model", "epochs", "out"),
    "train-hlstm": ("manifest", "task", "classes", "phase_order", "freeze", "out"),
    "predict": ("manifest", "table", "out"),
}
GROUPS = {
    "The outcome": ("outcome_name", "positive", "sensitivity", "specificity", "horizon", "ignore_censoring", "classes"),
    "Reading your sheet": (
        "columns", "label_column", "id_column", "copy", "covariate", "categorical", "continuous", "modality",
        "phase_order", "skip_bad", "ignore", "feature",
    ),
    "Clicks, diameters and boxes": ("coordinates", "slice_order", "reduce_to", "field_of_view", "allow_air"),
    "Finding images and masks": ("image_folder", "mask_folder", "masks", "roi_label"),
    "Where new patients differ from the training patients": ("fill_missing", "recurring_ids"),
    "How the images are shown to the network": ("window", "crop", "slices", "max_slices", "size"),
    "The model": ("model", "weights", "headline", "classifier", "penalty", "l1_ratio", "keep", "architecture"),
    "Radiomics": (
        "radiomics", "resample", "bin_width", "bins", "intensity_range", "interpolation", "outlier_cut",
    ),
    "Filters, rings and changes": (
        "filter", "wavelet", "wavelet_level", "rotation_invariant", "ring", "ring_range", "delta",
    ),
    "Other hospitals and other readers": ("test_site", "harmonise", "robustness", "drop_unstable"),
    "Training the network": ("epochs", "patience", "freeze", "drop_phases", "batch_size", "learning_rate"),
    "Statistics": ("subgroup", "folds", "repeats", "grid_repeats", "permutations", "seed"),
    "The manuscript": ("time_unit", "display_name", "excluded_before"),
    "What is written": ("manifest", "overwrite", "evidence", "export", "export_inputs", "keep_weights"),
    "The computer": ("workers", "device", "precision", "scheduler"),
}  # fmt: skip
_WIDEST_FLAG = 32  # characters; the text of a longer one begins on the next line


class Argument(click.Argument):
    """An argument with a line of help, which click before 8.5 has no place for."""

    def __init__(self, name: str, description: str, *, repeats: bool) -> None:
        super().__init__([name], nargs=-1 if repeats else 1)
        self.description = description


class GroupedCommand(click.Command):
    """A click command whose --help lists its options in titled groups."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        lines = {
            str(parameter.name): line
            for parameter in self.get_params(ctx)
            if isinstance(parameter, click.Option) and (line := parameter.get_help_record(ctx))
        }
        sections = {
            "Arguments": [
                (parameter.human_readable_name, parameter.description)
                for parameter in self.params
                if isinstance(parameter, Argument)
            ]
        }
        if self.name in FIRST_OPTIONS:
            for title, names in {"Start here": FIRST_OPTIONS[self.name], **GROUPS}.items():
                sections[title] = [lines.pop(name) for name in names if name in lines]
        sections["Other options" if self.name in FIRST_OPTIONS else "Options"] = list(lines.values())

        # Padded to one width, so that the texts of all groups begin in one column.
        lengths = [len(flag) for section in sections.values() for flag, _ in section]
        width = max(length for length in lengths if length <= _WIDEST_FLAG)
        for title, section in sections.items():
            if section:
                with formatter.section(title):
                    formatter.write_dl([(flag.ljust(width), text) for flag, text in section], col_max=width)
