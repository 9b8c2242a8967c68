"""Pictures, text grids and widgets: functions of the records alone."""
