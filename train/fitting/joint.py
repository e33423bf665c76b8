from train.training import all_classes

__all__ = ["all_classes"]
