from cbmlib.kit.detection.scoring import average_precisions

__all__ = ["average_precisions"]
