"""A parameter or metric keeps the letter case that the store first knew it by."""

from collections import defaultdict
from dataclasses import replace

from haps_kg.rdf.vocabulary import OPEN_PREFIXES
from haps_kg.records.batch import DOUBT, Batch, given
from haps_kg.store.manifest import Manifest


def unify(manifest: Manifest, batch: Batch) -> None:
    """Two spellings stay apart only where one run has both, as with N and n."""
    frame, known = batch.frame, [parameter.column for parameter in manifest.parameters]
    first, alike, names = {name.lower(): name for name in reversed(known)}, defaultdict(list), {}
    for name in (name for name in frame.columns if name.startswith(OPEN_PREFIXES)):
        alike[name.lower()].append(name)
    for key, spelt in alike.items():
        stored = {name for name in known if name.lower() == key}
        if (len(stored) > 1 and stored >= set(spelt)) or (
            len(spelt) > 1 and given(frame, spelt, below=1).count(axis=1).max() > 1
        ):
            continue
        own = first.get(key, spelt[0])
        for name in (name for name in spelt if name != own):
            names[name] = own
            for prefix in (prefix for prefix in ("", DOUBT) if prefix + name in frame):
                values = frame.pop(prefix + name)
                frame[prefix + own] = frame[prefix + own].fillna(values) if prefix + own in frame else values
    batch.parameters = [replace(one, column=names.get(one.column, one.column)) for one in batch.parameters]
