CREATE INDEX admin_run_start ON admin_run (LoadStart);
CREATE INDEX PackageLog_start ON PackageLog (Start_DateTime);
CREATE INDEX ErrorLog_time ON ErrorLog (Log_DateTime);
