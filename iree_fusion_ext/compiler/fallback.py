"""Whatever stock IREE compiles, we compile."""

from __future__ import annotations

import logging
from pathlib import Path

from iree_fusion_ext.compiler import pipeline
from iree_fusion_ext.compiler.iree import IreeError, Source
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.errors import RuleError

logger = logging.getLogger("iree_fusion_ext")


def compile_model(source: Source, output: Path, options: Options) -> Report:
    """`output`'s folder also takes the intermediate files."""
    report = Report(options.resolved_target.name)
    imported = pipeline.import_model(source, options, output.parent)
    try:
        pipeline.compile_imported(imported, output, options, report)
    except (RuleError, IreeError) as error:
        if not options.fallback:
            raise
        report = Report(report.target, fallbacks=[f"compiled as stock IREE does, because: {error}"])
        pipeline.generate_code(source, output, options, report, [])
        logger.warning(report.fallbacks[0])
    return report
