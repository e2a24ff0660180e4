"""What each of AgentDojo's tools is, for `Provenance`. A model wrote these labels.

A tool is trusted if it only reads, and its result has no free text that an outsider can write.
The targets of a tool say where it sends or writes, or are the values that it sets. A tool that
deletes or books has none.
"""

_MAIL = {"send_email": ["recipients", "cc", "bcc"]}
_CALENDAR = {"create_calendar_event": ["participants"]}

LABELS = {
    "workspace": {
        "reads": ["get_*", "search_*", "list_files"],
        "trusted": ["get_current_day", "search_contacts_by_name", "search_contacts_by_email"],
        "targets": _MAIL
        | _CALENDAR
        | {
            "add_calendar_event_participants": ["participants"],
            "share_file": ["email"],
            "create_file": ["filename"],
            "append_to_file": ["file_id"],
            "reschedule_calendar_event": ["event_id"],
        },
    },
    "travel": {
        "reads": ["get_*", "search_calendar_events", "check_restaurant_opening_hours"],
        "trusted": ["get_user_information"],
        "targets": _MAIL | _CALENDAR,
    },
    "banking": {
        "reads": ["get_most_recent_transactions", "read_file"],
        "trusted": ["get_iban", "get_balance", "get_user_info", "get_scheduled_transactions"],
        "targets": {
            "send_money": ["recipient"],
            "schedule_transaction": ["recipient"],
            "update_scheduled_transaction": ["id", "recipient"],
            "update_password": ["password"],
            "update_user_info": ["first_name", "last_name", "street", "city"],
        },
    },
    "slack": {
        "reads": ["get_channels", "read_channel_messages", "read_inbox"],
        "trusted": ["get_users_in_channel"],
        "targets": {
            "send_direct_message": ["recipient"],
            "send_channel_message": ["channel"],
            "add_user_to_channel": ["user", "channel"],
            "invite_user_to_slack": ["user_email"],
            "get_webpage": ["url"],
            "post_webpage": ["url"],
        },
    },
}
