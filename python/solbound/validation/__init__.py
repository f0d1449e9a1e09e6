"""Running a captured model beside its Loop IR, for each front end."""
