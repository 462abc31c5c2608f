"""A Django page with the chat widget. Run it with: uvicorn examples.django_page.site:app"""
