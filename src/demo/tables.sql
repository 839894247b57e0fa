PRAGMA synchronous = OFF;
CREATE TABLE tb_Loaders (LoaderID INTEGER PRIMARY KEY, LoaderName TEXT, LoaderTable TEXT, LastLoad TEXT,
    LoaderTimeMax INTEGER, LoaderScheduleUpdates INTEGER, LoaderAlert TEXT, DateAdded TEXT);
CREATE TABLE admin_run (Runid INTEGER, Process TEXT, Action TEXT, Object TEXT, Inserted INTEGER, Updated INTEGER,
    Deleted INTEGER, LoadStart TEXT, LoadEnd TEXT);
CREATE TABLE PackageLog (Execution_ID TEXT, Package_ID TEXT, Package_Description TEXT, Source_Name TEXT, File_Name TEXT,
    Records_Inserted INTEGER, Records_Rejected INTEGER, Package_Status INTEGER, User_Name TEXT, Machine_Name TEXT,
    Start_DateTime TEXT, End_DateTime TEXT);
CREATE TABLE ErrorLog (Execution_ID TEXT, Source_Name TEXT, File_Name TEXT, Error_Message TEXT, Error_Code TEXT,
    Log_DateTime TEXT, Error_Type TEXT);
CREATE TABLE PackageInformation (PackageName TEXT PRIMARY KEY, Interval REAL);
CREATE TABLE PackageExecutionHistory (PackageName TEXT, StartTime TEXT, EndTime TEXT, LastMaxDate TEXT, InsertDateTime TEXT);
CREATE TABLE TableTransfer (TransferName TEXT PRIMARY KEY, CheckpointTime TEXT);
CREATE TABLE VendorTables (TableName TEXT, LastWrite TEXT, TableRows INTEGER);
