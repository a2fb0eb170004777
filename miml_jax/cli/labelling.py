"""The flags that say what a run labels, which `annotate` and `ask` share."""

from absl import flags

from miml_jax.cli.describing import define_describing
from miml_jax.cli.reading import define_reading, reading_from
from miml_jax.labelling.sources import Sources
from miml_jax.sources.regions.describe import REGIONS

_REGIONS = [name for name in REGIONS if name != "truth"]


def define_sources(values: flags.FlagValues) -> None:
    flags.DEFINE_string("run", None, "The run's folder, new or to resume.", values, required=True)
    flags.DEFINE_string("images", None, "Folder of images. A run remembers it.", values)
    flags.DEFINE_string("classes", None, "Names as a,b,c, or a file of them.", values)
    flags.DEFINE_string("tags", None, "Table of tags, taken as answers already given.", values)
    flags.DEFINE_string("masks", None, "Masks or an export, taken as answers given.", values)
    flags.DEFINE_enum("regions", None, _REGIONS, "Default: the run's own, or auto.", values)
    flags.DEFINE_string(
        "cost_model", None, "Folder from `miml cost`. A run remembers it; '' forgets it.", values
    )
    define_describing(values, "RUN/cache")
    define_reading(values)


def sources_from(values: flags.FlagValues) -> Sources:
    return Sources._make(
        [*(values[name].value for name in Sources._fields[:-1]), reading_from(values)]
    )
