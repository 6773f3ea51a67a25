"""Prints the table in docs/settings.md."""

import json
from typing import get_args

from ctx_perception.settings import fields

print('| Name | Default | Allowed | Meaning |\n|---|---|---|---|')
for name, field in fields():
    default = json.dumps(field.default).strip('"')
    limits = [
        str(getattr(r, end)) for end in ('ge', 'le') for r in field.metadata if hasattr(r, end)
    ]
    choices = [choice for choice in get_args(field.annotation) if isinstance(choice, str)]
    cells = f'`{name}`', default and f'`{default}`', ' to '.join(limits) or ', '.join(choices)
    print('|', ' | '.join([*cells, str(field.description)]), '|')
