//! The manifests, the chart and what else is in deploy/.
