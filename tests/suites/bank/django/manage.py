import os
import sys

import django
from django.conf import settings
from django.core.management import execute_from_command_line

if __name__ == "__main__":
    settings.configure(
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}},
        INSTALLED_APPS=["bank"],
        DEFAULT_AUTO_FIELD="django.db.models.AutoField",
    )
    django.setup()
    execute_from_command_line(sys.argv)
