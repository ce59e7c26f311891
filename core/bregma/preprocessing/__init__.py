"""From an input to a feature matrix: column selection, imputation and scaling."""
