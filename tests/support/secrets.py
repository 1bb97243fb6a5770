"""Annotations that must reach no snapshot and no recording."""

SECRET = {
    "nvidia.com/ngc-api-key": "hunter2",
    "scheduling.corp.example/token": "hunter2",
    "scheduling.corp.example/note": "password=hunter2",
    "aws/access-key": "hunter2",
    "db-pass": "hunter2",
    "mysql": "root:hunter2@tcp(db:3306)/shop",
    "settings": '{"pwd":"hunter2"}',
    "errors": "https://hunter2@errors.example.com/1",
    "blob": "https://files.example.com/a?sv=1&sig=hunter2",
    "notify": "https://hooks.example.com/services/hunter2",
}
