"""A command whose `--help` gives its own options first, and then the shared ones under headings."""

import click

_HEADINGS = {
    "Where it runs": "target board chip port emulate toolchain cflags",
    "How the file is read": "rounding io outputs layout audio",
    "Speed and memory": "optimize ram_budget flash_budget step_cycles reserve_r9",
    "Training": "update loss classes add_classes epochs learning_rate restart start_from",
    "A filter's shape and range": "shape filters window stride dilation padding input_zero output_zero lower upper",
}
_OWN = "Options"


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        heading_of = {name: heading for heading, names in _HEADINGS.items() for name in names.split()}
        rows: dict[str, list[tuple[str, str]]] = {heading: [] for heading in (_OWN, *_HEADINGS)}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option):
                rows[heading_of.get(str(option.name), _OWN)].append((_spelling(option), _description(option)))
        for heading, group in rows.items():
            if group:
                with formatter.section(heading):
                    formatter.write_dl(group)


def _spelling(option: click.Option) -> str:
    flags = ", ".join(sorted(option.opts, key=len))
    return flags if option.is_flag else f"{flags} {option.metavar or 'NAME'}"


def _description(option: click.Option) -> str:
    return f"{option.help}  [required]" if option.required else str(option.help)
