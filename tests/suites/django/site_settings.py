import os

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        # The rest of the address comes from PG*.
        "NAME": os.environ["PGDATABASE"],
    }
}
INSTALLED_APPS = ["ingest"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
