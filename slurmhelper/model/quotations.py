"""The words of a provider or a health check, which only administrators may read.

They can name cloud accounts, roles and addresses. They are put in «marks» where they come in, and
so can be left out of any sentence that quotes them, however it is worded or cut short.
"""

import re
from dataclasses import replace

from slurmhelper.model.instance import Fault, Instance

_QUOTATION = re.compile("(: )?«[^»]*»?")


def quoted(text: str) -> str:
    return f"«{text.replace('«', '<').replace('»', '>')}»"


def without_quotations(sentence: str) -> str:
    return _QUOTATION.sub("", sentence)


def quoted_fault(fault: Fault) -> Fault:
    """Its message then begins with its kind, which anyone may read."""
    return replace(fault, message=f"{fault.kind.replace('_', ' ')}: {quoted(fault.message)}")


def quoted_instance(instance: Instance) -> Instance:
    if not instance.message and not instance.fault:
        return instance
    return replace(
        instance,
        message=instance.message and quoted(instance.message),
        fault=instance.fault and quoted_fault(instance.fault),
    )
