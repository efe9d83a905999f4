"""One state of a store: as readers see it, and as the writer makes the next."""

import shutil
import uuid
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

import pyoxigraph as ox

from haps_kg.errors import HapsError
from haps_kg.graph import disk
from haps_kg.graph.definitions import Definitions
from haps_kg.graph.manifest import Manifest
from haps_kg.graph.sparql import Graph, bind
from haps_kg.graph.terms import Iri

T = TypeVar("T")
# Below this, a transaction is faster than the bulk loader, and leaves fewer files.
_BULK_BYTES = 2_000_000


class Snapshot:
    """A state that never changes. With no `folder`, that of a store not yet made: the definitions alone."""

    def __init__(self, root: Path, folder: Path | None) -> None:
        self.root, self.folder = root, folder
        self._memory, self._making = dict[Hashable, Any](), dict[Hashable, Lock]()
        try:
            self.manifest = Manifest.loads((folder / "manifest.json").read_text()) if folder else Manifest()
        except (ValueError, KeyError, TypeError):
            raise HapsError(f"{folder}/manifest.json is damaged. Restore the store from a copy.") from None

    @cached_property
    def definitions(self) -> Definitions:
        return Definitions(self.root / "extensions", self.manifest.sites)

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def known_sites(self) -> set[str]:
        """Those that are described, and those that only its records name."""
        return {*self.definitions.sites, *self.manifest.known_sites}

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """Made once for this snapshot, however many threads ask."""
        with self._making.setdefault(key, Lock()):
            if key not in self._memory:
                self._memory[key] = make()
        return self._memory[key]  # type: ignore[no-any-return]

    @cached_property
    def _graph(self) -> Graph:
        if self.folder is None:
            return self.definitions.graph
        try:
            return Graph(ox.Store.read_only(str(self.folder / "graph")))
        except RuntimeError as error:
            raise HapsError(f"{self.folder}/graph is damaged ({error}). Restore the store from a copy.") from None

    def close(self) -> None:
        """Let go of the database, which Oxigraph closes only when nothing refers to it."""
        self._memory.clear()
        if self.folder and "_graph" in self.__dict__:
            del self._graph.store, self._graph


class Draft(Snapshot):
    """The next snapshot. No reader sees it until the store publishes it."""

    folder: Path

    def __init__(self, base: Snapshot, folder: Path) -> None:
        super().__init__(base.root, base.folder)
        self.folder, self.abandoned = folder, False
        self._mirrored = self.manifest.quads()
        self._loading: Future[None] | None = None
        folder.mkdir()
        # Many small commits leave many small files, each of which slows every query.
        files = (base.folder / "graph").glob("*.sst") if base.folder else ()
        self._fragmented = sum(path.stat().st_size < 2**20 for path in files) > 100
        if base.folder:
            disk.clone_database(base.folder / "graph", folder / "graph")
            shutil.copyfile(base.folder / "definitions.nt", folder / "definitions.nt")
        else:
            self.manifest.epoch = uuid.uuid4().hex[:12]
            (folder / "definitions.nt").touch()

    @property
    def graph(self) -> Graph:
        """Once any load has ended. A fault of that load is raised here."""
        loading, self._loading = self._loading, None
        if loading:
            loading.result()
        return self._graph

    @cached_property
    def _graph(self) -> Graph:
        return Graph(ox.Store(str(self.folder / "graph")))

    def close(self) -> None:
        if self._loading:
            wait([self._loading])
            self._loading = None
        super().close()

    def clear(self) -> None:
        """Start the graph afresh. Deleting triples would leave their text in Oxigraph's dictionary."""
        self.close()
        shutil.rmtree(self.folder / "graph", ignore_errors=True)
        (self.folder / "definitions.nt").write_bytes(b"")
        self._mirrored, self.manifest.epoch = set(), uuid.uuid4().hex[:12]
        self.redefine()

    def reread_definitions(self) -> Definitions:
        self.__dict__.pop("definitions", None)
        return self.definitions

    def redefine(self) -> None:
        """Replace the ontology and sites in the graph by those in force now."""
        kept = self.folder / "definitions.nt"
        for quad in ox.parse(path=kept, format=ox.RdfFormat.N_TRIPLES):
            self.graph.store.remove(quad)
        self.graph.store.extend(self.definitions.graph.store)
        with kept.open("wb") as out:
            self.definitions.graph.write(out, turtle=False)
        self.manifest.digests = self.definitions.digests

    def add(self, ntriples: bytes) -> None:
        """Many triples are loaded in the background, while the next batch is being read."""
        store = self.graph.store
        if len(ntriples) <= _BULK_BYTES:
            return store.load(ntriples, ox.RdfFormat.N_TRIPLES)
        loader = ThreadPoolExecutor(1)
        self._loading = loader.submit(store.bulk_load, ntriples, ox.RdfFormat.N_TRIPLES)
        return loader.shutdown(wait=False)

    def remove(self, subjects: Iterable[str]) -> None:
        if rows := [{"s": Iri(subject)} for subject in subjects]:
            self.graph.store.update(bind("DELETE { ?s ?p ?o } WHERE { VALUES (?s) { } ?s ?p ?o }", rows))

    def remove_unused(self, subjects: Iterable[str]) -> None:
        """Remove those things that nothing links to any more, unless the definitions describe them."""
        linked = self.graph.store.quads_for_pattern
        described = self.definitions.graph.about
        self.remove([s for s in subjects if not any(linked(None, None, ox.NamedNode(s))) and not any(described(s))])

    def finish(self) -> None:
        """Mirror the manifest in the graph, and get everything onto the disk."""
        wanted = self.manifest.quads()
        for quad in self._mirrored - wanted:
            self.graph.store.remove(quad)
        self.graph.store.extend(wanted - self._mirrored)
        self.graph.store.flush()
        if self._fragmented:
            self.graph.store.optimize()
        self.close()
        (self.folder / "manifest.json").write_text(self.manifest.dumps())
        (self.folder / "lock").touch()
        disk.sync_tree(self.folder)
