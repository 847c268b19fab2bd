"""The Prefect flows and their deployments. Nothing else in mlpipe imports Prefect."""
