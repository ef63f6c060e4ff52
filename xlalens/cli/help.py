"""Lists the commands in `--help` by group, each with its whole summary."""

from typing import Any

from typer.core import TyperGroup


class GroupedCommands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            summary = (command.help or "").partition("\n\n")[0]
            groups.setdefault(getattr(command, "rich_help_panel", None) or "Commands", []).append((name, summary))
        width = max(map(len, self.commands))
        for title, rows in groups.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in rows])
